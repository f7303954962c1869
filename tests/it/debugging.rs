mod crash_stacks;
mod rank_logs;

use crate::support::{PROJECT, Ran, Sandbox, run_short};

fn with_crash_program(mpi: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("mpicc.{mpi} -g -pthread -o crash {PROJECT}/tests/data/crash.c")).exits(0);
    sandbox
}

fn run(sandbox: &Sandbox, line: &str) -> Ran {
    run_short(sandbox.shim(line))
}

/// A rank's program in shell, to which `$rank` is known.
fn rank_script(sandbox: &Sandbox, body: &str) {
    sandbox.script("rank", &format!("rank=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}\n{body}"));
}

#[test]
fn a_report_leads_with_the_stack_and_last_lines_of_the_rank_that_failed() {
    let sandbox = with_crash_program("openmpi");
    run(&sandbox, "--rank-logs --crash-stacks t mpirun.openmpi -n 2 ./crash handler");
    let report = |format| sandbox.run(&format!("--report . --format {format}")).exits(1);
    let reason = format!("\">{}\n\n", sandbox.record("t")["reason"].as_str().unwrap());
    for (format, opening) in [("junit", &*reason), ("markdown", "```text\n")] {
        let shown = report(format).prints(&format!("{opening}rankshim: in rank 1 on ")).out;
        assert_eq!(shown.matches("write_nowhere").count(), 1, "{shown}");
        assert!(shown.find("  last words").unwrap() < shown.find("# mpirun").unwrap(), "{shown}");
    }
    let test = &report("json").json()["tests"][0];
    assert!(
        test["first_failure"]["rank"] == 1 && test["rank_logs"][1] == "./t.rank1.log",
        "{test}"
    );

    let mut record = sandbox.record("t");
    record["post_mortem"] = format!("]]>\0\u{1b}[31m```{}", "€".repeat(100_000)).into();
    record["own_logs"]["ranks"][0]["file"] = "../elsewhere.log".into();
    for (first_failure, counted) in [
        (serde_json::json!({ "rank": u64::MAX, "host": "\0<", "signal": i32::MIN }), "1 crashed"),
        (serde_json::json!({ "rank": -1, "host": 7 }), "1 damaged"),
    ] {
        record["first_failure"] = first_failure;
        sandbox.write("t.rankshim.json", record.to_string());
        report("text").prints(counted);
        for format in ["json", "junit", "markdown", "trace"] {
            report(format).never_shows("\0").never_shows("./../elsewhere");
        }
    }
}
