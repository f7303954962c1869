use serde_json::json;

use crate::leases::start_waiting;
use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{Sandbox, finish, release};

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

#[test]
fn a_binder_script_gets_its_gpu_through_any_mask() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let holder = sandbox.hold("--gpus 2 held");
    let as_slurm_sets = "ROCR_VISIBLE_DEVICES=0,1,2,3 CUDA_VISIBLE_DEVICES=0,1,2,3";
    for callers in ["", "ROCR_VISIBLE_DEVICES=1,2,3,4", as_slurm_sets] {
        for need in ["--gpus 2 t", "put_n2_w1_z1"] {
            for mask in ["ROCR", "HIP", "CUDA"] {
                sandbox.script("bind", &format!("{mask}_VISIBLE_DEVICES=1 rankshim --devices"));
                sandbox.run(&format!("{callers} {need} ./bind")).prints("1 usable");
            }
        }
    }
    let shown =
        sandbox.run(&format!("{as_slurm_sets} --gpus 2 t rankshim --devices --format json"));
    let indices = [0, 1].map(|at| shown.json()["devices"][at]["index"].clone());
    assert_eq!((indices, &shown.json()["count"]), ([json!(2), json!(3)], &json!(2)));
    release(holder);
}

/// Eight NVIDIA cards, of which the first in PCI order is an older one.
fn on_mixed_cards() -> Sandbox {
    let sandbox = Sandbox::on("nvidia-h100-8");
    sandbox.write("root/sys/bus/pci/devices/0000:18:00.0/device", "0x1eb8\n");
    sandbox.script(
        "bin/nvidia-smi",
        "echo '15360 MiB, 7.5'; printf '81559 MiB, 9.0\\n%.0s' 1 2 3 4 5 6 7",
    );
    sandbox
}

#[test]
fn cuda_is_told_to_count_differing_cards_as_the_lease_does() {
    let show = "sh -c 'echo $CUDA_DEVICE_ORDER/$CUDA_VISIBLE_DEVICES'";
    Sandbox::on("nvidia-h100-8").run(&format!("--gpus 1 t {show}")).prints_just("/0");
    let sandbox = on_mixed_cards();
    for (start, seen) in [
        ("--gpus 1 t", "PCI_BUS_ID/0"),
        ("--ranks-per-gpu 1 t", "PCI_BUS_ID/"),
        ("no_need", "/"),
        ("CUDA_DEVICE_ORDER=FASTEST_FIRST --gpus 1 t", "FASTEST_FIRST/0"),
        ("CUDA_VISIBLE_DEVICES=3,4 --gpus 1 t", "/3"),
        ("CUDA_VISIBLE_DEVICES=GPU-e090 --gpus 1 t", "/GPU-e090"),
    ] {
        sandbox.run(&format!("{start} {show}")).prints_just(seen);
    }
    let pin = &sandbox.run("--devices --format json").json()["placements"][1]["pin"];
    assert_eq!(*pin, json!({ "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "1" }));
}

#[test]
fn an_index_in_cudas_own_order_may_be_any_of_the_differing_cards() {
    let sandbox = on_mixed_cards();
    for (variables, arch, memory_mib) in [
        ("", json!(null), json!(15360)),
        ("CUDA_VISIBLE_DEVICES=1", json!(null), json!(null)),
        ("CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID", json!("sm_90"), json!(81559)),
        ("CUDA_VISIBLE_DEVICES=GPU-48d7", json!("sm_75"), json!(15360)),
    ] {
        let shown = sandbox.run(&format!("{variables} --devices --format json")).json();
        assert_eq!((&shown["arch"], &shown["memory_mib"]), (&arch, &memory_mib), "{variables}");
    }
    let holder = sandbox.hold("CUDA_VISIBLE_DEVICES=0,1 --gpus 1 held");
    sandbox
        .run("CUDA_VISIBLE_DEVICES=0,1 --gpus 1 t printenv CUDA_VISIBLE_DEVICES")
        .prints_just("1");
    let waiter = start_waiting(&sandbox, "--gpus 1 t true");
    release(holder);
    finish(waiter).exits(0);
}

#[test]
fn a_test_gets_the_architecture_that_its_rules_were_told_of() {
    let mut sandbox = Sandbox::on("amd-radeon-and-igpu");
    sandbox.rules("[[rule]]\ntest = 'picky'\narch = 'gfx1036'\nskip = 'too small'");
    let holder = sandbox.hold("--gpus 1 held");
    sandbox.run(&format!("--gpus 1 other {SHOW_MASK}")).prints_just("1");
    sandbox.run(&format!("--gpus 1 picky {SHOW_MASK}")).prints_just("0");
    release(holder);
    let assigned = "CTEST_RESOURCE_GROUP_COUNT=1 CTEST_RESOURCE_GROUP_0_GPUS=id:1,slots:1";
    sandbox.run(&format!("{assigned} picky true")).exits(125);
}
