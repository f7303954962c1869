//! Open MPI jobs that run side by side.

use crate::bench::{Bench, row};
use crate::race::race;

/// Two Open MPI jobs at once, as `ctest -j2` starts them.
pub fn run(bench: &Bench) {
    let busy = "mpirun.openmpi --nooversubscribe -n 1 awk 'BEGIN { for (i = 0; i < 1e8; i++); }'";
    let pair = |a, b| {
        bench.shell(&format!(
            "unset OMPI_MCA_rmaps_base_oversubscribe; {a} {busy} & sleep 0.1; {b} {busy}; wait"
        ))
    };
    let [ours, bare] = race(3, [pair("./rankshim a", "./rankshim b"), pair("", "")], || ());
    row("two busy one-rank Open MPI jobs at once", ours, "no wrapper", bare);
    let failures = |wrapper| {
        let job = format!("{wrapper} mpirun.openmpi -n 1 true >/dev/null 2>&1 || echo failed");
        bench
            .sandbox
            .sh(&format!(
                "for round in $(seq 125); do for n in $(seq 8); do {job} & done; wait; done"
            ))
            .out
            .lines()
            .count()
    };
    println!(
        "| failures among 1,000 `mpirun`s, eight at a time | {} | no wrapper: {} | |",
        failures("./rankshim t$n"),
        failures("")
    );
}
