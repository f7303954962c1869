//! The overhead with many rules.

use crate::bench::{Bench, many_rules, row};

pub fn run(bench: &Bench) {
    for count in [1000, 10_000] {
        bench.sandbox.write(&format!("{count}.toml"), many_rules(count));
    }
    let prefixes = ["rankshim --rules 1000.toml", "rankshim --rules 10000.toml", "baseline"]
        .map(|p| format!("{p} put_n2_w1_z1"));
    let [thousand, ten_thousand, baseline] =
        bench.overheads(prefixes.each_ref().map(String::as_str));
    row("overhead with 1,000 rules", thousand, "baseline, with its eight", baseline);
    row("overhead with 10,000 rules", ten_thousand, "ten times that with 1,000", 10.0 * thousand);
}
