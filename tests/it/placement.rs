use std::io::{BufRead, BufReader};
use std::process::Child;

use rustix::process::Signal;
use serde_json::json;

use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{Sandbox, await_that, finish, release, signal};

const SHOW_HIP: &str = "sh -c 'echo ${HIP_VISIBLE_DEVICES-unset}'";

#[test]
fn a_second_test_gets_the_idle_gpus_in_front() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let run = |start: &str| sandbox.run(&format!("{start} {SHOW_HIP}")).exits(0).warns(0);
    run("put_n2_w1_z1").prints_just("unset");
    let holder = sandbox.hold("held_n2_w1_z1");
    run("put_n2_w1_z1").prints_just("2,3,0,1,4,5,6,7");
    assert_eq!(sandbox.record("put_n2_w1_z1")["gpus"], json!([2, 3]));
    assert!(sandbox.read("put_n2_w1_z1.log").contains("\n# HIP_VISIBLE_DEVICES=2,3,0,1,4,5,6,7\n"));
    run("--gpus 3 t").prints_just("2,3,4");
    run("--gpus 0 t").prints_just("");
    run("HIP_VISIBLE_DEVICES=1,7,0,5 put_n2_w1_z1").prints_just("7,5,1,0");
    run("ROCR_VISIBLE_DEVICES=0,6,1 --gpus 1 t").prints_just("1");
    run("--no-place --gpus 2 t").prints_just("unset");
    run("--gpus 1 t env HIP_VISIBLE_DEVICES=0,5").prints_just("0,5");
    run("no_need").prints_just("unset");
    release(holder);
    run("put_n2_w1_z1").prints_just("unset");
}

#[test]
fn each_vendor_is_placed_through_its_own_variables() {
    let show = "sh -c 'env | grep -E \"VISIBLE|MASK|BOUNDS|IPU_DEVICE\" | sort | paste -sd\" \"'";
    for (machine, variables, guessed, stated) in [
        ("nvidia-h100-8", "", "CUDA_VISIBLE_DEVICES=1,0,2,3,4,5,6,7", "CUDA_VISIBLE_DEVICES=1"),
        (
            "nvidia-container-2-of-8",
            "CUDA_VISIBLE_DEVICES=1,0",
            "CUDA_VISIBLE_DEVICES=0,1",
            "CUDA_VISIBLE_DEVICES=0",
        ),
        (
            "nvidia-h100-8",
            "CUDA_VISIBLE_DEVICES=GPU-e090,GPU-3e1e",
            "CUDA_VISIBLE_DEVICES=GPU-3e1e,GPU-e090",
            "CUDA_VISIBLE_DEVICES=GPU-3e1e",
        ),
        ("amd-radeon-and-igpu", "", "", "HIP_VISIBLE_DEVICES=1"),
        ("intel-max-1550-4", "ZE_AFFINITY_MASK=5,3", "ZE_AFFINITY_MASK=5,3", "ZE_AFFINITY_MASK=5"),
        (
            "tpu-v5e-8",
            "",
            "",
            "TPU_CHIPS_PER_HOST_BOUNDS=1,1,1 TPU_HOST_BOUNDS=1,1,1 TPU_VISIBLE_CHIPS=1",
        ),
        ("ipu-c2-2", "", "", "JAX_IPU_VISIBLE_DEVICES=1"),
        (
            "cpu-only-bmc",
            "JAX_IPU_USE_MODEL=1 JAX_IPU_DEVICE_COUNT=4",
            "JAX_IPU_DEVICE_COUNT=4",
            "JAX_IPU_DEVICE_COUNT=1",
        ),
    ] {
        let sandbox = Sandbox::on(machine);
        let holder = sandbox.hold(&format!("{variables} --gpus 1 held"));
        sandbox.run(&format!("{variables} put_n1_w1_z1 {show}")).prints_just(guessed);
        sandbox.run(&format!("{variables} --gpus 1 t {show}")).prints_just(stated);
        release(holder);
    }
}

#[test]
fn a_lease_is_on_the_physical_device_whatever_the_mask_calls_it() {
    let sandbox = Sandbox::on("nvidia-h100-8");
    let devices = sandbox.run("CUDA_VISIBLE_DEVICES=GPU-e090 --devices --format json").json();
    let index = devices["devices"][0]["index"].as_u64().unwrap();
    let holder = sandbox.hold("CUDA_VISIBLE_DEVICES=GPU-e090 --gpus 1 held");
    let other = (index + 1) % 8;
    let line =
        format!("CUDA_VISIBLE_DEVICES={index},{other} --gpus 1 t printenv CUDA_VISIBLE_DEVICES");
    sandbox.run(&line).prints_just(&other.to_string());
    release(holder);
}

#[test]
fn an_inner_rankshim_works_within_the_outer_lease() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let holder = sandbox.hold("--gpus 2 held");
    for outer in ["--gpus 2 outer", "outer_n2_w1_z1"] {
        sandbox
            .run(&format!(
                "RANKSHIM_PER_GPU=1 {outer} sh -c \"rankshim --gpus 2 inner {SHOW_HIP}\""
            ))
            .exits(0);
        assert_eq!(sandbox.record("inner")["gpus"], json!([2, 3]));
    }
    let nested =
        format!("RANKSHIM_PER_GPU=1 --gpus 2 a rankshim --gpus 2 b rankshim --gpus 1 c {SHOW_HIP}");
    sandbox.run(&nested).exits(0).prints_just("2");
    release(holder);
}

fn start_waiting(sandbox: &Sandbox, line: &str) -> Child {
    let mut child = sandbox.start(&format!("--no-banner --per-gpu 1 {line}"));
    let mut announcement = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut announcement).unwrap();
    assert!(announcement.contains("waiting for"), "{announcement}");
    child
}

#[test]
fn waiting_is_in_order_announced_once_and_not_timed() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let holder = sandbox.hold("--gpus 1 held");
    let large = start_waiting(&sandbox, "--timeout 1 --gpus 8 large sh -c 'echo large >> order'");
    let cancelled = start_waiting(&sandbox, "--gpus 1 cancelled true");
    let small = start_waiting(&sandbox, "--gpus 1 small sh -c 'echo small >> order'");
    signal(&cancelled, Signal::TERM);
    finish(cancelled).dies_of(Signal::TERM);
    std::thread::sleep(std::time::Duration::from_millis(1200));
    release(holder);
    finish(large).exits(0).never_shows("waiting");
    finish(small).exits(0);
    assert_eq!(
        (&*sandbox.read("order"), &*sandbox.verdict("cancelled")),
        ("large\nsmall\n", "cancelled")
    );
}

#[test]
fn two_hundred_contending_runs_never_share_a_gpu() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    // A kernel lock for each GPU lasts exactly as long as the stand-in does.
    sandbox.script(
        "exclusive",
        "trap '' TERM; fd=2\nfor gpu in $(echo $HIP_VISIBLE_DEVICES | tr , ' '); do\n\
         lock=\"$lock flock -n -E 99 gpu.$gpu\"; done\n\
         $lock sh -c \"touch on.$1; sleep 0.02\"; [ $? != 99 ] || touch shared",
    );
    let mut random = fastrand::Rng::with_seed(4);
    let start = |number| {
        let gpus = [1, 1, 2, 2, 4, 8][random.usize(..6)];
        sandbox.start(&format!("--per-gpu 1 --gpus {gpus} t{number} ./exclusive {number}"))
    };
    let runs: Vec<_> = (0..200).map(start).collect();
    runs.iter().skip(5).step_by(10).for_each(|run| signal(run, Signal::KILL));
    let mut victims: Vec<_> = (0..200).step_by(10).collect();
    await_that("each victim to be killed on its GPUs", || {
        for number in victims.extract_if(.., |number| sandbox.has(&format!("on.{number}"))) {
            signal(&runs[number], Signal::KILL);
        }
        victims.is_empty()
    });
    for (number, run) in runs.into_iter().enumerate() {
        let ran = finish(run);
        assert!(
            number % 5 == 0 || (ran.code == Some(0) && sandbox.has(&format!("on.{number}"))),
            "{ran:?}"
        );
    }
    assert!(!sandbox.has("shared"));
}

#[test]
fn leases_leave_nothing_on_disk_and_their_trouble_is_one_warning() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let holder = sandbox.hold("--gpus 1 held");
    sandbox.sh("ls -A locks").prints_just("");
    release(holder);
    sandbox.write("planted", "mine");
    sandbox
        .run(&format!("RANKSHIM_LOCK_DIR=planted --gpus 2 t {SHOW_HIP}"))
        .exits(0)
        .warns(1)
        .prints_just("0,1");
    assert_eq!(sandbox.read("planted"), "mine");
}

#[test]
fn open_mpi_jobs_are_unbound_only_beside_another_job_and_unless_the_user_chose() {
    let mut sandbox = Sandbox::new();
    sandbox.set("OMPI_MCA_rmaps_base_oversubscribe", "0");
    let cpus = "grep Cpus_allowed_list /proc/self/status";
    let all = sandbox.sh(cpus).out;
    let bound = sandbox.sh(&format!("mpirun.openmpi -n 1 {cpus}")).out;
    let wrapped = |start: &str| sandbox.run(&format!("{start} -n 1 {cpus}")).exits(0).out;
    assert_eq!(wrapped("t mpirun.openmpi"), bound);
    let holder = sandbox.hold("held");
    assert_eq!(wrapped("t mpirun.openmpi"), all);
    assert!(sandbox.read("t.log").contains("# OMPI_MCA_orte_tmpdir_base="));
    assert_eq!(wrapped("t mpirun.openmpi --bind-to core"), bound);
    assert_eq!(wrapped("OMPI_MCA_hwloc_base_binding_policy=core t mpirun.openmpi"), bound);
    assert_eq!(wrapped("--no-place t mpirun.openmpi"), bound);
    sandbox.write("home/.openmpi/mca-params.conf", "hwloc_base_binding_policy = core\n");
    assert_eq!(wrapped("t mpirun.openmpi"), bound);
    release(holder);
    sandbox.sh("ls tmp").never_shows("rankshim");
}
