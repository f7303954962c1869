//! Whole pytest suites on ranks, beside `mpiexec pytest`. It needs `.venv` as `tests/run` leaves it.

use crate::bench::{Bench, row};
use crate::race::{Runner, race};
use crate::support::PROJECT;

const MPIEXEC: &str = "/usr/bin/mpiexec.openmpi";
const ON_RANKS: &str = "--rankshim-ranks 2 --rankshim-launcher mpiexec.openmpi";
const PLAIN: &str = "`mpiexec -n 2 pytest`";

pub fn run(bench: &Bench) {
    let tests = |marks: &str, count: usize, body: &str| {
        format!(
            "import time, pytest\nfrom mpi4py import MPI\n{marks}\n\
             @pytest.mark.parametrize('n', range({count}))\n\
             def test_it(n):\n    {body}\n    assert MPI.COMM_WORLD.allreduce(1) == 2\n"
        )
    };
    bench.sandbox.write("test_trivial.py", tests("", 2000, ""));
    bench.sandbox.write("test_marked.py", tests("@pytest.mark.ranks(2)", 2000, ""));
    let marked = pytest(bench, "", "test_marked.py --rankshim-launcher mpiexec.openmpi");
    let [ours, plain] = both(bench, "test_trivial.py", "");
    let [ours, marked, plain] = race(11, [ours, marked, plain], || ());
    row("2,000 trivial two-rank tests under `--rankshim-ranks`", ours, PLAIN, plain);
    row("the same with a `ranks` mark", marked, PLAIN, plain);

    bench.sandbox.write("test_many.py", tests("", 20_000, ""));
    let [ours, plain] = race(1, both(bench, "test_many.py", ""), || ());
    row("20,000 trivial tests", ours, PLAIN, plain);

    bench.sandbox.write("test_sleeping.py", tests("", 64, "time.sleep(1)"));
    let mut runners = both(bench, "test_sleeping.py", "-n 4");
    runners[0].command.env("RANKSHIM_RANKS_PER_GPU", "1").env("RANKSHIM_PER_GPU", "1");
    let [ours, plain] = race(1, runners, || ());
    row("64 two-GPU tests that sleep 1 s, with `-n 4`", ours, PLAIN, plain);

    let Ok(source) = std::env::var("MPI4PY_SOURCE") else {
        return eprintln!("for mpi4py's own suite, set MPI4PY_SOURCE to its unpacked sdist");
    };
    bench.sandbox.sh(&format!("cp -r '{source}' source; mv source/test source/demo .")).exits(0);
    let left_out = ["spawn", "dynproc", "util_pool", "package"];
    let suite = left_out.map(|name| format!("--ignore test/test_{name}.py ")).concat() + "test";
    let [ours, plain] = race(1, both(bench, &suite, ""), || ());
    row("mpi4py's own suite", ours, PLAIN, plain);
}

/// Under rankshim with its `flags`, and under mpiexec.
fn both(bench: &Bench, tests: &str, flags: &str) -> [Runner; 2] {
    [
        pytest(bench, "", &format!("{tests} {ON_RANKS} {flags}")),
        pytest(bench, &format!("{MPIEXEC} -n 2"), tests),
    ]
}

/// With no plugin that the comparison does not need.
fn pytest(bench: &Bench, launcher: &str, arguments: &str) -> Runner {
    let xdist = if arguments.contains("-n ") { "-p xdist.plugin" } else { "" };
    let plugins = format!("-p no:cacheprovider -p rankshim.plugin {xdist}");
    let mut runner =
        bench.runner(&format!("{launcher} {PROJECT}/.venv/bin/pytest {plugins} {arguments}"));
    runner.command.env("MPI4PY_MPIABI", "openmpi").env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
    runner
}
