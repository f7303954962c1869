//! The tools, on large suites.

use crate::bench::{Bench, NO_OP, many_rules, names, row};
use crate::race::race;

pub fn run(bench: &Bench) {
    let sandbox = &bench.sandbox;
    sandbox.run("--gpus 2 seed true").exits(0);
    let record = sandbox.read("logs/seed.rankshim.json");
    for count in [10_000, 100_000] {
        for name in names(count) {
            sandbox.write(&format!("r{count}/{name}.rankshim.json"), record.replace("seed", &name));
        }
        let report =
            |format| bench.runner(&format!("rankshim --report r{count} --format {format}"));
        let cat = bench.shell(&format!("find r{count} -type f -exec cat {{}} +"));
        let [text, junit, trace, cat] =
            race(3, [report("text"), report("junit"), report("trace"), cat], || ());
        row(
            &format!("report on {count} records, slowest format"),
            text.max(junit).max(trace),
            "`cat` of them",
            cat,
        );
    }
    sandbox.write("rules.toml", many_rules(100));
    for count in [50_000, 500_000] {
        sandbox.write(&format!("n{count}"), names(count).join("\n"));
    }
    for (tool, code) in [("--explain --format json", 0), ("--check-rules", 1)] {
        let runner = |count| {
            bench.exiting(code, &format!("rankshim {tool} --rules rules.toml --tests n{count}"))
        };
        let [small, large] = race(3, [50_000, 500_000].map(runner), || ());
        row(
            &format!("`{tool}`: 100 rules, 50,000 names"),
            small,
            "a tenth of 500,000 names",
            large / 10.0,
        );
    }
    let entries: Vec<_> = names(1000)
        .into_iter()
        .map(|name| serde_json::json!({ "name": name, "kind": "no-op" }))
        .collect();
    sandbox.write(
        "matrix.json",
        serde_json::json!({ "kinds": { "no-op": { "command": NO_OP } }, "tests": entries })
            .to_string(),
    );
    let script = bench.shell(&format!("for n in $(seq 1000); do timeout 600 {NO_OP}; done"));
    let [ours, script] = race(3, [bench.runner("rankshim --matrix matrix.json"), script], || ());
    row("a matrix of 1,000 no-op entries", ours, "a shell loop over `timeout`", script);
}
