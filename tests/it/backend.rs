use crate::support::fixtures::probe_output;
use crate::support::{Sandbox, finish};

/// A test program in `tests/functional`, and a probe that counts its runs.
fn with_probe(path: &str, body: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script("tests/functional/rocshmem_tests", "exit 0");
    sandbox.script(path, &format!("echo run >> probed\n{body}"));
    sandbox
}

fn printing(backends: &[&str]) -> String {
    format!("cat <<'END'\n{}END", probe_output(backends))
}

const BESIDE: &str = "tests/functional/rocshmem_info";
const GET: &str = "get_a tests/functional/rocshmem_tests";

#[test]
fn variables_name_the_backend_as_the_ranks_will_see_them() {
    let sandbox = Sandbox::new();
    for (line, backend) in [
        ("ROCSHMEM_BACKEND=RO t a", "ro"),
        ("TEST=all-ro t rocshmem_a", "ro"),
        ("TEST=gda-mlx5 t rocshmem_a", "gda"),
        ("TEST=1 t rocshmem_a", "unknown"),
        ("TEST=prod t rocshmem_a", "unknown"),
        ("ROCSHMEM_BACKEND=all ROCSHMEM_BACKEND_TYPE=ipc TEST=ro t a", "ipc"),
        ("ROCSHMEM_BACKEND=gda t mpirun -x ROCSHMEM_BACKEND=ro a", "ro"),
        ("ROCSHMEM_BACKEND=gda t env -u ROCSHMEM_BACKEND a", "unknown"),
        ("ROCSHMEM_BACKEND=gda --backend IPC t a", "ipc"),
    ] {
        assert_eq!(sandbox.explain(line)["backend"], backend, "{line}");
    }
}

#[test]
fn the_variable_test_names_a_backend_only_for_rocshmem_or_where_a_file_says_so() {
    let mut sandbox = Sandbox::new();
    sandbox.run("TEST=get_ro_mount get_ro_mount false").exits(1).says("Backend: unknown");
    sandbox.run("TEST=ro ROCSHMEM_ROOT=/opt get_a false").exits(1);
    sandbox.run("TEST=ro get_n1_w1_z1 false").exits(125);
    sandbox.run("TEST=ro ROCSHMEM_HEAP_SIZE=1 get_a false").exits(125);
    for rules in ["include = 'rocshmem'", "[[rule]]\nbackend = 'ro'\nskip = 'no'"] {
        sandbox.rules(rules);
        sandbox.run("TEST=ro get_a false").exits(1);
    }
    sandbox.rules("include = 'rocshmem'\n[backend]\nenv = 'TEST'");
    sandbox.run("TEST=ro get_a false").exits(125);
}

#[test]
fn the_probe_decides_when_no_variable_does() {
    for (compiled, backend) in [(&["ro"][..], "ro"), (&["ro", "gda"], "multi"), (&[], "unknown")] {
        let sandbox = with_probe("tools/rocshmem_info", &printing(compiled));
        assert_eq!(sandbox.explain(&format!("TEST=1 {GET}"))["backend"], backend);
    }
}

#[test]
fn a_launcher_under_a_rocshmem_path_is_not_the_executable() {
    let sandbox = with_probe(BESIDE, &printing(&["ro"]));
    sandbox.script("deps/rocshmem/bin/mpirun", "exit 1");
    sandbox
        .run("get_a deps/rocshmem/bin/mpirun -n 2 -wdir tests functional/rocshmem_tests")
        .exits(125);
}

#[test]
fn one_probe_run_serves_a_parallel_suite_until_something_changes() {
    let sandbox = with_probe(BESIDE, &printing(&["ro"]));
    let runs = || sandbox.read("probed").lines().count();
    let suite: Vec<_> = (0..12).map(|_| sandbox.start(GET)).collect();
    suite.into_iter().for_each(|test| drop(finish(test).exits(125).warns(0)));
    assert_eq!(runs(), 1);
    sandbox.run(&format!("LD_LIBRARY_PATH=/other {GET}")).exits(125);
    assert_eq!(runs(), 2);
    sandbox.script(BESIDE, &printing(&["ipc"]));
    sandbox.run(GET).exits(0).says("Backend: ipc");
}

#[test]
fn a_variable_spares_the_probe() {
    let sandbox = with_probe(BESIDE, &printing(&["ro"]));
    sandbox.run(&format!("ROCSHMEM_BACKEND=ipc {GET}")).exits(0);
    assert!(!sandbox.has("probed"));
}

#[test]
fn a_broken_probe_costs_one_warning_and_is_asked_again() {
    for body in
        [format!("{}\nkill -ABRT $$", printing(&["ro"])), "echo nothing".into(), "yes".into()]
    {
        let sandbox = with_probe(BESIDE, &body);
        for _ in 0..2 {
            sandbox.run(GET).exits(0).warns(1).says("Backend: unknown");
        }
        assert_eq!(sandbox.read("probed").lines().count(), 2);
    }
}

#[test]
fn a_probe_that_hangs_is_ended_and_not_asked_again() {
    let sandbox = with_probe(BESIDE, "setsid sleep 1000 & sleep 1000");
    for _ in 0..2 {
        sandbox.run(GET).exits(0).warns(1).says("timed out");
    }
    assert_eq!(sandbox.read("probed").lines().count(), 1);
    assert_eq!(sandbox.survivors(), []);
}

#[test]
fn trouble_with_the_cache_never_changes_the_answer() {
    let sandbox = with_probe(BESIDE, &printing(&["ro"]));
    sandbox.run(GET).exits(125);
    sandbox.sh("for entry in cache/*; do echo '{\"stamp\": \"' > $entry; done").exits(0);
    sandbox.run(GET).exits(125).warns(0);
    sandbox.run(&format!("RANKSHIM_CACHE_DIR=/proc/none {GET}")).exits(125).warns(1);
    for _ in 0..2 {
        sandbox.run(&format!("RANKSHIM_CACHE_DIR= HOME= {GET}")).exits(125).warns(0);
    }
    assert_eq!(sandbox.read("probed").lines().count(), 4);
}

#[test]
fn a_project_describes_its_own_probe() {
    let mut sandbox = with_probe("tests/functional/info", "echo 'CUDA : yes'; echo 'Arch: sm:90'");
    sandbox.rules(
        "[backend]\nenv = 'MY_BACKEND'\nprobe = 'info'\n\
         [[rule]]\nbuild = { CUDA = 'yes', Arch = 'sm:9?' }\nbackend = 'ucx'\nskip = 'no'",
    );
    sandbox.run(&format!("MY_BACKEND=UCX {GET}")).exits(125);
    sandbox.run(&format!("ROCSHMEM_BACKEND=ucx {GET}")).exits(0);
}
