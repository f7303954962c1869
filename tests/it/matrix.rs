use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Sandbox, finish, signal};

fn with_matrix(mut sandbox: Sandbox, matrix: Value) -> Sandbox {
    sandbox.write("matrix.json", matrix.to_string());
    for name in ["RCCL_TESTS_BIN_DIR", "RCCL_FIXTURES_BIN_DIR"] {
        sandbox.set(name, ".");
    }
    sandbox.set("NP", "2");
    sandbox
}

#[test]
fn commands_follow_rccls_schema() {
    let matrix = json!({
        "_comment": ["ignored"], "mca": "-mca btl ^openib", "debug_env": ["LOG={LOGDIR}/%p.log"],
        "tests": [
            { "name": "a", "kind": "rocshmem", "bin": "prog", "env": ["A=1", "B=two words"], "args": "-v {E}  -n 1" },
            { "name": "b", "kind": "rccl-tests", "bin": "prog", "env": [], "args": "-e {E}" },
            { "name": "b", "kind": "fixtures", "bin": "prog", "env": "C=3" },
        ],
    });
    let mut sandbox = with_matrix(Sandbox::new(), matrix);
    sandbox.script("prog", "");
    sandbox.script("shmem/bin/prog", "");
    sandbox.write("rocm/core/lib/rocm_sysdeps/lib/a.so", "");
    for (name, value) in
        [("ROCSHMEM_INSTALL_DIR", "shmem"), ("ROCM_PATH", "rocm"), ("LD_LIBRARY_PATH", "own")]
    {
        sandbox.set(name, value);
    }
    let plain = sandbox.run("NP= --explain --matrix matrix.json").exits(0).out;
    let debug = sandbox
        .run("MSG_SIZE=5 RCCL_CI_DEBUG=0 SLURM_SUBMIT_DIR=job --explain --matrix matrix.json")
        .out;
    insta::assert_snapshot!(plain + &debug);
    assert!(!sandbox.has("job"));
}

#[test]
fn a_matrix_runs_on_under_real_open_mpi_past_each_kind_of_failure() {
    let entry = |name, kind, bin, args| json!({ "name": name, "kind": kind, "bin": bin, "env": ["NOTE=hi"], "args": args });
    let matrix = json!({
        "kinds": { "wide": { "command": "true", "gpus": 3 }, "slow": { "command": "sleep 1000", "timeout": "{LIMIT:-0.1}" } },
        "tests": [
            entry("missing", "rccl-tests", "absent", ""),
            entry("unknown", "rccl-test", "barrier", ""),
            entry("unset", "rocshmem", "barrier", ""),
            entry("wide", "wide", "", ""),
            entry("slow", "slow", "", ""),
            entry("fails", "rccl-tests", "barrier", "fail"),
            entry("ruled", "rccl-tests", "barrier", "fail"),
            entry("passes", "rccl-tests", "barrier", ""),
        ],
    });
    let mut sandbox = with_matrix(Sandbox::on("amd-container-2-of-8"), matrix);
    sandbox.build_barrier("openmpi");
    sandbox.script("mpi/bin/mpirun", "touch via_mpi_home; exec mpirun.openmpi \"$@\"");
    sandbox.rules("[[rule]]\ntest = 'ruled'\nskip = 'known'");
    let ran = sandbox
        .run("OMPI_ALLOW_RUN_AS_ROOT= MPI_HOME=mpi --log-dir logs --matrix matrix.json")
        .exits(1);
    ran.prints("rank 1 of 2 hi")
        .says("./absent is missing")
        .says("unknown kind `rccl-test`; did you mean `rccl-tests`?")
        .says("ROCSHMEM_TESTS_BIN_DIR is not set")
        .says("needs 3 GPUs, only 2 available")
        .says("[8/8] passes: passed in ")
        .says("8 tests: 1 passed, 1 skipped, 1 failed, 1 timeout, 4 error\n");
    assert!(sandbox.has("via_mpi_home") && sandbox.read("logs/passes.log").contains("rank 0 of 2"));
    sandbox
        .run("--report logs")
        .exits(1)
        .prints("8 tests: 1 passed, 1 skipped, 1 failed, 1 timeout, 4 error");
    let too_wide = sandbox.run("NP=4 --explain --format json --matrix matrix.json").json_lines();
    assert_eq!(too_wide[7]["action"], "error");
}

#[test]
fn it_succeeds_only_if_something_ran() {
    let matrix = json!({ "kinds": { "plain": { "command": ["echo", "{{{name}}}", "{env}"] } }, "tests": [{ "name": "get_{NP}", "kind": "plain" }] });
    let sandbox = with_matrix(Sandbox::new(), matrix);
    sandbox.run("--matrix matrix.json").exits(0).prints_just("{get_{NP}}");
    sandbox.run("--backend ro --matrix matrix.json").exits(1).says("1 skipped, nothing ran");
    assert_eq!(sandbox.explain("--matrix matrix.json")["timeout"], 600.0);
    assert_eq!(sandbox.explain("BENCH_TIMEOUT=2m --matrix matrix.json")["timeout"], 120.0);
    sandbox
        .run("BENCH_KILL_AFTER=soon --matrix matrix.json")
        .exits(2)
        .says("BENCH_KILL_AFTER: expected a time");
    sandbox.write("matrix.json", "\u{feff}{\r\n \"tests\": []\r\n}");
    sandbox.run("--matrix matrix.json").exits(1).says("nothing ran");
    sandbox.write("matrix.json", "{\"tests\": [\n{\"env\": 5}]}");
    sandbox
        .run("--matrix matrix.json")
        .exits(2)
        .says("matrix.json:2: expected a string or a list of strings");
}

#[test]
fn a_cancellation_stops_the_whole_matrix() {
    let matrix = json!({
        "kinds": { "shell": { "command": "sh -c {args}" } },
        "tests": [{ "name": "a", "kind": "shell", "args": ["touch ready; sleep 1000"] }, { "name": "b", "kind": "shell", "args": "true" }],
    });
    let sandbox = with_matrix(Sandbox::new(), matrix);
    let child = sandbox.start("--matrix matrix.json");
    sandbox.await_file("ready");
    signal(&child, Signal::TERM);
    finish(child).dies_of(Signal::TERM).says("1 cancelled");
    assert!(!sandbox.has("b.log"));
}

#[test]
fn a_file_of_another_shape_and_a_stale_gating_name_are_refused() {
    let entry = json!({ "name": "ring-d3", "kind": "fixtures", "bin": "prog" });
    let mut sandbox = with_matrix(Sandbox::new(), json!({}));
    sandbox.script("prog", "touch ran");
    for (matrix, cause) in [
        (json!({ "base_env": [], "suites": [] }), "it has only `base_env`, `suites`"),
        (json!({}), "not a test matrix: it has no keys"),
        (json!([]), "not a test matrix: it is no object"),
        (json!({ "tests": [{ "name": "a", "command": ["true"] }] }), "none of its `tests` has a"),
        (json!({ "tests": ["a"] }), "expected a test: an object with"),
        (
            json!({ "tests": [entry], "gating_tests": ["ring-d3", "ring-d2"] }),
            "`gating_tests` names what `tests` lacks: `ring-d2`; did you mean `ring-d3`?",
        ),
    ] {
        sandbox.write("matrix.json", matrix.to_string());
        sandbox.run("--matrix matrix.json").exits(2).says("matrix.json:").says(cause);
    }
    assert!(!sandbox.has("ran"));
    sandbox = with_matrix(sandbox, json!({ "tests": [entry], "gating_tests": ["ring-d3"] }));
    sandbox.run("--matrix matrix.json").exits(0);
}

#[test]
fn a_script_needs_no_run_bit_under_pythons_launchers() {
    for launcher in ["./torchrun", "./deepspeed", "./accelerate launch"] {
        let kind = json!({ "file": "./train.py", "command": format!("{launcher} {{file}}") });
        let matrix =
            json!({ "kinds": { "script": kind }, "tests": [{ "name": "t", "kind": "script" }] });
        let sandbox = with_matrix(Sandbox::new(), matrix);
        sandbox.script(launcher.trim_end_matches(" launch"), "echo started");
        sandbox.write("train.py", "");
        sandbox.run("--matrix matrix.json").exits(0).prints("started");
    }
}
