use crate::support::{MPIS, Sandbox};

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
        assert_eq!(sandbox.verdict("t"), "failed");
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
        sandbox.run(line).exits(code).says("the launcher refused the job");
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
        sandbox
            .run(&format!("t {launcher} sh -c 'echo not enough slots, unknown option, application timeout; false'"))
            .exits(1);
        assert_eq!(sandbox.verdict("t"), "failed");
    }
}

#[test]
fn as_one_rank_of_several_it_keeps_files_per_rank_and_leaves_fit_alone() {
    for mpi in MPIS {
        let sandbox = Sandbox::on("amd-container-2-of-8");
        sandbox
            .sh(&format!(
                "mpirun.{mpi} -n 3 rankshim --gpus 9 t sh -c 'echo mask=$ROCR_VISIBLE_DEVICES.'"
            ))
            .exits(0);
        assert!(sandbox.read("t.rank2.log").ends_with("mask=.\n") && !sandbox.has("t.log"));
        assert_eq!(sandbox.record("t.rank0")["ranks"], 3);
    }
    let sandbox = Sandbox::new();
    sandbox.run("SLURM_PROCID=0 SLURM_NTASKS=4 batch true").exits(0);
    assert!(sandbox.has("batch.log"));
}
