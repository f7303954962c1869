//! The pytest plugin, beside other MPI plugins.

use crate::bench::{Bench, many_rules, row};
use crate::race::{Runner, race};
use crate::support::PROJECT;

/// Needs `.venv` as `tests/run` leaves it, and installs the other plugins beside it.
pub fn run(bench: &Bench) {
    let sandbox = &bench.sandbox;
    let rivals = format!("{}/rivals", env!("CARGO_TARGET_TMPDIR"));
    for rival in ["mpi-pytest", "pytest-isolate-mpi"] {
        let mut pip = std::process::Command::new(format!("{PROJECT}/.venv/bin/pip"));
        assert!(
            pip.args([
                "install",
                "-qU",
                "--no-deps",
                "--target",
                &format!("{rivals}/{rival}"),
                rival
            ])
            .status()
            .unwrap()
            .success()
        );
    }
    let pytest = |path: &str, arguments: &str| {
        let mut runner = bench.runner(&format!(
            "{PROJECT}/.venv/bin/python -m pytest -p no:cacheprovider -p no:randomly {arguments}"
        ));
        runner
            .command
            .env("PYTHONPATH", format!("{rivals}/{path}"))
            .env("MPI4PY_MPIABI", "openmpi");
        runner
    };
    let write_tests = |file: &str, marker: &str, fixtures: &str| {
        let body = "    from mpi4py import MPI\n    assert MPI.COMM_WORLD.allreduce(1) == 2\n";
        let tests = (0..40)
            .map(|number| format!("@pytest.mark.{marker}\ndef test_{number}({fixtures}):\n{body}"));
        sandbox.write(file, format!("import pytest\n{}", tests.collect::<String>()));
    };
    write_tests("test_ours.py", "ranks(2)", "");
    write_tests("test_parallel.py", "parallel(2)", "");
    write_tests("test_isolate.py", "mpi(ranks=2)", "mpi_ranks");
    let ours = || ["test_ours.py", "test_ours.py --rankshim-fresh"].map(|words| pytest("", words));
    let isolate = || pytest("pytest-isolate-mpi", "test_isolate.py");
    // mpi-pytest fails these tests under Open MPI.
    let [warm, fresh] = ours();
    let [warm, fresh, rival] = race(1, [warm, fresh, isolate()], || ());
    row("40 two-rank pytest tests, Open MPI", warm, "pytest-isolate-mpi", rival);
    row("the same with `--rankshim-fresh`", fresh, "pytest-isolate-mpi", rival);
    for name in ["bin/mpiexec", "bin/mpirun"] {
        sandbox.script(name, "exec /usr/bin/mpiexec.mpich \"$@\"");
    }
    sandbox.sh("ln -s /usr/lib/*/libmpich.so.12 bin/libmpi.so.12").exits(0);
    let [warm, fresh] = ours();
    let mut runners = [warm, fresh, pytest("mpi-pytest", "test_parallel.py"), isolate()];
    for Runner { command, .. } in &mut runners {
        command.env("MPI4PY_MPIABI", "mpich").env("LD_LIBRARY_PATH", sandbox.path("bin"));
    }
    let [warm, fresh, parallel, isolate] = race(1, runners, || ());
    let (rival, time) =
        if parallel < isolate { ("mpi-pytest", parallel) } else { ("pytest-isolate-mpi", isolate) };
    row("40 two-rank pytest tests, MPICH", warm, rival, time);
    row("the same with `--rankshim-fresh`", fresh, rival, time);

    sandbox.write("test_one.py", "def test_one(): pass\n");
    let [with, without] =
        race(30, [pytest("", "test_one.py"), pytest("", "test_one.py -p no:rankshim")], || ());
    row("pytest on one test, plugin installed", with, "plugin off", without);
    sandbox.write("rules.toml", many_rules(100) + "[[rule]]\ntest = '*[?7*'\nskip = 'one in ten'");
    sandbox.write(
        "test_many.py",
        "import pytest\n@pytest.mark.parametrize('n', range(50_000))\ndef test_many(n): pass\n",
    );
    let collect = |flags| pytest("", &format!("test_many.py --collect-only -qq {flags}"));
    let [with, without] = race(3, [collect("--rankshim-rules rules.toml"), collect("")], || ());
    row("collecting 50,000 pytest tests under 101 rules", with, "no rules", without);
    sandbox.write(
        "test_plain.py",
        "import pytest\n@pytest.mark.parametrize('n', range(2000))\ndef test_plain(n): pass\n",
    );
    let [isolated, plain] = race(
        3,
        [pytest("", "test_plain.py --rankshim-isolate"), pytest("", "test_plain.py")],
        || (),
    );
    row("2,000 empty tests under `--rankshim-isolate`", isolated, "not isolated", plain);
}
