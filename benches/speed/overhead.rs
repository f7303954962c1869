//! What wrapping adds to one test.

use crate::bench::{ARGUMENTS, Bench, NO_OP, SPRINT_ROUNDS, row};
use crate::race::sprint;
use crate::support;

pub fn run(bench: &Bench) {
    let [ours, baseline, timeout] = bench.wrappers("", "put_n2_w1_z1");
    row("overhead of a wrapped run", ours, "baseline", baseline);
    row("the same", ours, "GNU `timeout`", timeout);
    let skip = |wrapper| bench.exiting(125, &format!("{wrapper} get_n2_w1_z1 {NO_OP} {ARGUMENTS}"));
    let [ours, baseline] = sprint(SPRINT_ROUNDS, ["rankshim", "baseline"].map(skip));
    row("a skip by rule", ours, "baseline", baseline);
    let holder = bench.sandbox.hold("held_n2_w1_z1");
    let [ours, baseline, _] = bench.wrappers("", "put_n2_w1_z1");
    row("overhead beside another test, so with a new mask", ours, "baseline", baseline);
    support::release(holder);
    bench.sandbox.write(
        "watch.toml",
        "include = 'rocshmem'\n[[rule]]\nfail_on_output = 'error \\d+|mismatch'",
    );
    let [ours, baseline, _] = bench.wrappers("--rules watch.toml", "put_n2_w1_z1");
    row("overhead with a rules file and an output regex", ours, "baseline", baseline);
}
