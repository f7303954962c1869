//! What placing tests on free GPUs saves.

use crate::bench::{Bench, names, row};
use crate::race::race;

/// A simulation: the test holds its first two visible GPUs, which are lock files, for 200 ms.
pub fn run(bench: &Bench) {
    let holds = "IFS=,; set -- ${ROCR_VISIBLE_DEVICES:-0,1}; exec flock ../gpu.$1 flock ../gpu.$2 sleep 0.2";
    bench.sandbox.script("suite/rocshmem_stand_in", holds);
    let suites = ["rankshim", "baseline"]
        .map(|wrapper| bench.ctest(4, wrapper, &names(32), "suite/rocshmem_stand_in"));
    let [ours, baseline] = race(3, suites, || ());
    row("32 two-GPU tests under `ctest -j4` (simulated)", ours, "baseline", baseline);
}
