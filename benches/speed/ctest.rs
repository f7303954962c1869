//! Whole suites under CTest.

use crate::bench::{Bench, NO_OP, names, row};
use crate::race::race;

pub fn run(bench: &Bench) {
    for (count, rounds) in [(692, 3), (6920, 1)] {
        let suites = ["rankshim", "baseline", "nothing"]
            .map(|wrapper| bench.ctest(1, wrapper, &names(count), NO_OP));
        let [ours, baseline, bare] = race(rounds, suites, || ());
        row(&format!("{count} no-op tests under `ctest`"), ours, "baseline", baseline);
        row("the same", ours, "no wrapper", bare);
    }
}
