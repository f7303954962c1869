use serde_json::json;

use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{Sandbox, release};

pub const SHOW_MASK: &str = "sh -c 'echo ${HIP_VISIBLE_DEVICES-${ROCR_VISIBLE_DEVICES-unset}}'";

#[test]
fn a_second_test_gets_the_idle_gpus_in_front() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let run = |start: &str| sandbox.run(&format!("{start} {SHOW_MASK}")).exits(0).warns(0);
    run("put_n2_w1_z1").prints_just("unset");
    let holder = sandbox.hold("held_n2_w1_z1");
    run("put_n2_w1_z1").prints_just("2,3,0,1,4,5,6,7");
    assert_eq!(sandbox.record("put_n2_w1_z1")["gpus"], json!([2, 3]));
    assert!(
        sandbox.read("put_n2_w1_z1.log").contains("\n# ROCR_VISIBLE_DEVICES=2,3,0,1,4,5,6,7\n")
    );
    run("--gpus 3 t").prints_just("2,3,4");
    run("--gpus 0 t").prints_just("");
    run("HIP_VISIBLE_DEVICES=1,7,0,5 put_n2_w1_z1").prints_just("7,5,1,0");
    run("ROCR_VISIBLE_DEVICES=0,6,1 --gpus 1 t").prints_just("6");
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
        ("amd-radeon-and-igpu", "", "", "ROCR_VISIBLE_DEVICES=1"),
        (
            "amd-mi300x-8",
            "CUDA_VISIBLE_DEVICES=4,2",
            "CUDA_VISIBLE_DEVICES=2,4",
            "CUDA_VISIBLE_DEVICES=2",
        ),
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
