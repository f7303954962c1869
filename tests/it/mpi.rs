use crate::support::{MPIS, Sandbox, run_short};

#[test]
fn a_real_program_passes_fails_and_crashes_under_both_mpis() {
    for mpi in MPIS {
        let mut sandbox = Sandbox::new();
        sandbox.build_barrier(mpi);
        sandbox.rules("[[rule]]\nset_env = { NOTE = 'from a rule' }");
        let launch = format!("t mpirun.{mpi} -n 2 ./barrier");
        sandbox
            .run(&launch)
            .exits(0)
            .prints("rank 1 of 2 from a rule")
            .says("Launcher: MPI")
            .never_shows("left behind");
        sandbox.run(&format!("{launch} fail")).exits(3);
        assert_eq!(sandbox.verdict("t"), "failed");
        sandbox.run(&format!("{launch} crash"));
        assert_eq!(sandbox.verdict("t"), "crashed");
    }
}

#[test]
fn a_refusal_is_an_error_with_its_cause_and_is_neither_retried_nor_excused() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nxfail = 'known'\nretries = 2");
    let mut refusals = vec![
        (
            "OMPI_MCA_rmaps_base_oversubscribe=0 t mpirun.openmpi -n 4096 true",
            1,
            "not enough slots",
        ),
        ("t mpirun.openmpi -n 1 ./absent", 132, "missing or not executable"),
        ("t mpirun.openmpi -n 1 absent", 134, "no such program"),
        ("t mpirun.openmpi --bogus true", 1, "unknown option"),
        ("t mpirun.mpich -n 1 ./absent", 255, "missing or not executable"),
        ("t mpirun.openmpi -n 1 --bind-to bogus true", 1, "unknown binding"),
        ("t mpirun.mpich -n 1 -n 1 true", 255, "options or hostfile"),
        ("t mpirun.mpich -bogus true", 255, "unrecognized argument"),
    ];
    if rustix::process::geteuid().is_root() {
        refusals.push((
            "t env -u OMPI_ALLOW_RUN_AS_ROOT mpirun.openmpi -n 1 true",
            1,
            "will not run as root",
        ));
    }
    for (line, code, cause) in refusals {
        run_short(sandbox.shim(line)).exits(code).says("the launcher refused the job");
        let record = sandbox.record("t");
        assert!(record["verdict"] == "error" && record["attempts"] == 1, "{record}");
        assert!(record["reason"].as_str().unwrap().contains(cause), "{record}");
    }
}

#[test]
fn a_test_may_print_a_refusals_words() {
    let sandbox = Sandbox::new();
    sandbox.run("t mpirun.openmpi -n 1 echo not enough slots").exits(0);
    for launcher in ["", "mpirun.openmpi -n 1", "mpirun.mpich -n 1"] {
        let script = "echo not enough slots, unknown option, application timeout; false";
        run_short(sandbox.shim(&format!("t {launcher} sh -c '{script}'"))).exits(1);
        assert_eq!(sandbox.verdict("t"), "failed");
    }
}

#[test]
fn as_one_rank_of_several_it_keeps_files_per_rank_and_leaves_fit_alone() {
    for mpi in MPIS {
        let sandbox = Sandbox::on("amd-container-2-of-8");
        let mut job = sandbox.command(format!("mpirun.{mpi}"));
        job.args("-n 3 rankshim --gpus 9 t sh -c".split(' '))
            .arg("echo mask=$ROCR_VISIBLE_DEVICES.");
        run_short(job).exits(0);
        assert!(sandbox.read("t.rank2.log").ends_with("mask=.\n") && !sandbox.has("t.log"));
        assert_eq!(sandbox.record("t.rank0")["ranks"], 3);
    }
}

#[test]
fn only_a_launchers_own_variables_make_a_rank() {
    let pty = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1";
    for (variables, stem) in [
        ("SLURM_PROCID=0 SLURM_NTASKS=4", "t"),
        ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=localhost", "t"),
        (pty, "t"),
        (&format!("{pty} PMI_RANK=0 PMI_SIZE=4 PMIX_RANK=0"), "t"),
        (&format!("{pty} PMI_RANK=0 PMI_SIZE=2 MPI_LOCALRANKID=0"), "t.rank0"),
        ("RANK=1 WORLD_SIZE=2 LOCAL_RANK=1", "t.rank1"),
        ("RANK=0 WORLD_SIZE=2 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4", "t.rank3"),
        ("PALS_RANKID=0", "t.rank0"),
    ] {
        let sandbox = Sandbox::new();
        // Fit is checked only for a whole test.
        sandbox.run(&format!("{variables} --gpus 1 t true")).exits(if stem == "t" {
            125
        } else {
            0
        });
        assert!(sandbox.has(&format!("{stem}.rankshim.json")), "{variables}");
    }
}

#[test]
fn a_rank_records_only_a_size_that_its_launcher_states() {
    let sandbox = Sandbox::new();
    sandbox.run("PALS_RANKID=2 cray true").exits(0);
    assert!(sandbox.record("cray.rank2")["ranks"].is_null());
    sandbox.run("FLUX_TASK_RANK=2 FLUX_JOB_SIZE=8 flux true").exits(0);
    assert_eq!(sandbox.record("flux.rank2")["ranks"], 8);
}

/// Builds programs that fail to start, each in its own way.
const BUILD_UNLOADABLE: &str = r#"
    set -e
    library() { echo "$3" >map; echo "int $2() { return 0; }" |
        cc -shared -fPIC -Wl,--version-script=map -x c - -o lib$1.so; }
    for name in gone symbol version; do
        library $name f 'V2 { *; };'
        echo 'int f(); int main() { return f(); }' |
            cc -x c - -x none -L. -l$name -Wl,-z,now,-rpath,"$PWD" -o $name
    done
    rm libgone.so; library symbol g 'V2 { *; };'; library version f 'V1 { *; };'
    echo '#!/no/such/shell' >interpreter; echo '#!/usr/bin/env no-such-shell' >looked-up
    chmod +x interpreter looked-up"#;

#[test]
fn xfail_does_not_excuse_a_program_that_never_started() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nxfail = 'a wrong sum'");
    sandbox.sh(BUILD_UNLOADABLE).exits(0);
    sandbox.script("bind", "exec \"$@\"");
    let verdict = |command: &str| {
        run_short(sandbox.shim(&format!("t {command}")));
        sandbox.verdict("t")
    };
    for before in ["", "timeout 99", "./bind", "mpirun.openmpi -n 1", "mpirun.mpich -l -n 2 ./bind"]
    {
        for program in ["./gone", "./symbol", "./version", "./interpreter", "./looked-up", "absent"]
        {
            assert_eq!(verdict(&format!("{before} {program}")), "error", "{before} {program}");
        }
    }
    for command in ["sh -c ./gone", "sh -c 'true && ./version'", "bash -c absent", "sh absent.sh"] {
        assert_eq!(verdict(command), "error", "{command}");
    }
    // These tests ran, and failed.
    for script in [
        "./gone; exit 1",
        "./version; echo 1 of 2 failed >&2; exit 1",
        "cat absent",
        "echo x: error while loading shared libraries: y; exit 127",
    ] {
        sandbox.script("ran", script);
        for before in ["", "mpirun.openmpi -n 1"] {
            assert_eq!(verdict(&format!("{before} ./ran")), "xfailed", "{before} {script}");
        }
    }
}

/// Scripts stand in for these launchers, and print lines of theirs.
#[test]
fn flux_and_open_mpi_5_are_understood() {
    let sandbox = Sandbox::new();
    for launcher in ["flux", "prterun"] {
        sandbox.script(&format!("bin/{launcher}"), "cat said >&2; exit 1");
    }
    let framed = |text| format!("{0}\n{text}\n{0}", "-".repeat(74));
    let exception = |rest| format!("0.1s: job.exception f123 type={rest}");
    for (launcher, said, verdict) in [
        ("flux run", exception("alloc severity=0 unsatisfiable request"), "error"),
        ("flux run", exception("timeout severity=0 resource allocation expired"), "timeout"),
        ("flux run", "flux-job: task(s) exited with exit code 1".into(), "failed"),
        ("prterun", framed("Your job failed to map. Either no mapper was available"), "error"),
        ("prterun", framed("The specified bindto directive is\nnot recognized:"), "error"),
        ("prterun", "prterun has detected an attempt to run as root.".into(), "error"),
        ("prterun", framed("WARNING: a request was made to bind a process."), "failed"),
        ("prterun", "the queue has not enough slots".into(), "failed"),
    ] {
        sandbox.write("said", &said);
        sandbox.run(&format!("t {launcher} -n 1 true"));
        assert_eq!(sandbox.verdict("t"), verdict, "{said}");
    }
}
