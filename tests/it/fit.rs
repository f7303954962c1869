use crate::support::Sandbox;
use crate::support::fixtures::EIGHT_GPUS;

#[test]
fn a_need_is_stated_guessed_or_absent() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    for (line, reason) in [
        ("put_n16_w1_z1 mpirun -n 16 a", Some("16 ranks required but only 8 GPUs available")),
        ("unit mpirun -n 9 bin/rocshmem_unit", Some("9 ranks required but only 8 GPUs available")),
        ("ROCSHMEM_SLR_NP=9 t a", Some("SLR requires 9 GPUs, only 8 available")),
        ("--gpus 9 t a", Some("needs 9 GPUs, only 8 available")),
        ("--ranks-per-gpu 2 t mpirun -n 17 a", Some("needs 9 GPUs, only 8 available")),
        ("--ranks-per-gpu 2 put_n16_w1_z1 mpirun -n 16 a", None),
        ("RANKSHIM_GPUS=9 --ranks-per-gpu 1 t a", None),
        ("--gpus 0 put_n16_w1_z1 a", None),
        ("cpu_only mpirun -n 64 rocshmem/a", None),
        ("gemm_m64_n128_k32 mpirun -n 9 a", None),
        ("ROCSHMEM_BACKEND=ro unit mpirun -n 9 a", None),
        (
            "ROCSHMEM_BACKEND=ro put_n9_a mpirun -n 9 a",
            Some("9 ranks required but only 8 GPUs available"),
        ),
        ("NUM_RANKS=64 gemm_n1024_k8 a", None),
        (
            "HIP_VISIBLE_DEVICES=0 put_n2_w1_z1 a",
            Some("2 ranks required but only 1 GPUs available under HIP_VISIBLE_DEVICES=0"),
        ),
        (
            "put_n2_w1_z1 mpirun -x ROCR_VISIBLE_DEVICES= a",
            Some("2 ranks required but only 0 GPUs available under ROCR_VISIBLE_DEVICES="),
        ),
        ("put_n16_w1_z1 mpirun -H far:16 a", None),
        (
            "SLURM_GPUS=mi300:4,2 --gpus 7 t srun a",
            Some("needs 7 GPUs, only 6 available in the Slurm allocation"),
        ),
        (
            "SLURM_GPUS_ON_NODE=4 SLURM_JOB_NUM_NODES=2 --gpus 9 t srun a",
            Some("needs 9 GPUs, only 8 available in the Slurm allocation"),
        ),
        (
            "SLURM_GPUS_PER_TASK=2 SLURM_NTASKS=5 SLURM_GPUS_ON_NODE=2 SLURM_NNODES=2 --gpus 10 t srun a",
            None,
        ),
        ("SLURM_GPUS_PER_NODE=8 SLURM_NNODES=2 put_n16_w1_z1 srun -n 16 a", None),
    ] {
        let shown = sandbox.explain(line);
        assert_eq!(shown["reason"].as_str(), reason, "{line}");
        assert_eq!(shown["action"], if reason.is_some() { "skip" } else { "run" });
    }
}

#[test]
fn a_hostfile_of_this_host_alone_leaves_fit_on() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    sandbox.write("hosts", "localhost slots=16\n");
    assert_eq!(sandbox.explain("HOSTFILE=hosts put_n16_w1_z1 mpirun -n 16 a")["action"], "skip");
}

#[test]
fn without_an_accelerator_a_stated_need_skips_and_a_guessed_one_runs() {
    let sandbox = Sandbox::on("cpu-only-bmc");
    sandbox.run("--gpus 1 t true").exits(125);
    assert_eq!(sandbox.explain("--ranks-per-gpu 2 t mpirun a")["action"], "skip");
    sandbox.run("--gpus 0 t true").exits(0);
    sandbox.run("put_n64_w1_z1 true").exits(0).says("GPU fit was not checked: no GPU was found");
}

#[test]
fn rules_state_needs_too() {
    let mut sandbox = Sandbox::on(EIGHT_GPUS);
    sandbox.rules("[[rule]]\nneed_gpus = 16\n[[rule]]\ntest = 'shared'\nranks_per_gpu = 4");
    sandbox.run("t true").exits(125);
    assert_eq!(sandbox.explain("shared mpirun -n 9 a")["gpus_needed"], 3);
}

#[test]
fn expect_gpus_is_an_error_before_any_skip() {
    let sandbox = Sandbox::on("amd-container-2-of-8");
    let line = "--expect-gpus 8 --backend ro get_a true";
    sandbox.run(line).exits(2).says("expected 8 usable GPUs (--expect-gpus), but found 2");
    assert_eq!(sandbox.verdict("get_a"), "error");
    assert_eq!(sandbox.explain(line)["action"], "error");
    sandbox.run("--expect-gpus 2 t env HIP_VISIBLE_DEVICES=0 true").exits(0);
}

#[test]
fn expect_gpus_holds_for_ranks_remote_jobs_and_inner_runs() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let rank = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 ROCR_VISIBLE_DEVICES=1";
    let gres = "SLURM_GPUS_ON_NODE=6 SLURM_JOB_NUM_NODES=2";
    for (variables, rest, most, complaint) in [
        (rank, "t true", 8, "found 8"),
        (&format!("{rank} {gres}"), "t true", 12, "found 12 in the Slurm allocation"),
        (gres, "t srun a", 12, "found 12 in the Slurm allocation"),
        ("", "t mpirun -n 2 -H far:2 a", 8, "found 8 on this host"),
    ] {
        let expecting = |gpus| sandbox.explain(&format!("{variables} --expect-gpus {gpus} {rest}"));
        assert_eq!(expecting(most)["action"], "run", "{variables} {rest}");
        let short = expecting(most + 1);
        assert_eq!(short["action"], "error");
        assert!(short["reason"].as_str().unwrap().ends_with(complaint), "{short}");
    }
    let remote = sandbox.explain("--expect-gpus 8 t mpirun -n 2 -H far:2 a");
    assert_eq!(remote["reason"], "--expect-gpus was checked on this host only");
    sandbox.run("RANKSHIM_EXPECT_GPUS=8 --gpus 2 outer rankshim inner true").exits(0);
    sandbox.run("--gpus 2 outer rankshim --expect-gpus 9 inner true").exits(2);
}
