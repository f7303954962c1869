use serde_json::{Value, json};

use crate::support::fixtures::{EIGHT_GPUS, MACHINES, build_machine};
use crate::support::{Sandbox, finish};

fn devices(sandbox: &Sandbox, variables: &str) -> Value {
    sandbox.run(&format!("{variables} --devices --format json")).exits(0).json()
}

#[test]
fn every_recorded_case_reads_right() {
    for machine in MACHINES.iter() {
        let mut sandbox = Sandbox::on(machine["id"].as_str().unwrap());
        // No vendor's tool of the real machine may answer for a fixture.
        sandbox.set("PATH", "/nowhere");
        for case in machine["cases"].as_array().unwrap() {
            let variables =
                case["env"].as_object().unwrap().iter().map(|(k, v)| (k, v.as_str().unwrap()));
            let shown =
                finish(sandbox.shim("--devices --format json").envs(variables).spawn().unwrap());
            let shown = shown.exits(0).warns(0).json();
            for key in ["vendor", "count", "memory_mib", "arch"] {
                assert_eq!(
                    shown[key], case[key],
                    "{key} of {} under {}",
                    machine["id"], case["env"]
                );
            }
        }
    }
}

#[test]
fn the_table_says_why_a_device_is_not_usable() {
    let table = |machine, variables| {
        Sandbox::on(machine).run(&format!("{variables} --devices")).exits(0).out
    };
    insta::assert_snapshot!(
        table("amd-container-2-of-8", "HIP_VISIBLE_DEVICES=1")
            + &table("amd-container-cgroup", "")
            + &table("intel-igpu-only", "")
    );
}

#[test]
fn the_vendor_with_most_devices_counts_unless_one_is_chosen() {
    let sandbox = Sandbox::on("amd-radeon-and-igpu");
    sandbox.write("root/dev/nvidiactl", "");
    sandbox.write("root/dev/nvidia0", "");
    assert_eq!(devices(&sandbox, "")["vendor"], "amd");
    assert_eq!(devices(&sandbox, "RANKSHIM_VENDOR=NVIDIA")["count"], 1);
    sandbox.write("root/dev/nvidia1", "");
    assert_eq!(devices(&sandbox, "")["vendor"], "nvidia");
}

const NVIDIA_SMI: &str = r#"echo "$1" >> asked
[ "$1" = -L ] || { printf '81559 MiB, 9.0\n%.0s' 1 2 3 4; exit; }
for n in 0 1 2 3; do echo "GPU $n: H100 (UUID: GPU-aaa$n-00)"; done
echo "  MIG 1g.10gb Device 0: (UUID: MIG-bbb0-00)""#;

#[test]
fn nvidia_smi_is_asked_once_and_only_for_what_files_cannot_tell() {
    let sandbox = Sandbox::on("nvidia-no-proc-gpus");
    sandbox.script("bin/nvidia-smi", NVIDIA_SMI);
    sandbox.run("--gpus 2 t true").exits(0);
    assert!(!sandbox.has("asked"));
    for _ in 0..2 {
        let shown = devices(&sandbox, "");
        assert_eq!((&shown["memory_mib"], &shown["arch"]), (&json!(81559), &json!("sm_90")));
    }
    assert_eq!(sandbox.read("asked").lines().count(), 1);
    assert_eq!(devices(&sandbox, "CUDA_VISIBLE_DEVICES=GPU-aaa3,GPU-aaa1")["count"], 2);
    assert_eq!(devices(&sandbox, "CUDA_VISIBLE_DEVICES=MIG-bbb0-00")["count"], 1);
}

#[test]
fn under_wsl_the_tools_count() {
    for (tool, script, vendor, count) in [
        ("nvidia-smi", NVIDIA_SMI, "nvidia", 4),
        ("amd-smi", "printf 'GPU: 0\\n    BDF: x\\nGPU: 1\\n'", "amd", 2),
        ("xpu-smi", "echo Memory Physical Size; echo 12216.00 MiB", "intel", 1),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("root/dev/dxg", "");
        sandbox.script(&format!("bin/{tool}"), script);
        let shown = devices(&sandbox, "");
        assert_eq!((&shown["vendor"], &shown["count"]), (&json!(vendor), &json!(count)));
    }
}

#[test]
fn a_tool_that_hangs_is_never_a_count() {
    let sandbox = Sandbox::new();
    sandbox.write("root/dev/dxg", "");
    sandbox.script("bin/nvidia-smi", "echo '81559 MiB, 9.0'; sleep 1000");
    sandbox.run("--gpus 4 t true").exits(0).warns(1).says("fit was not checked");
    assert!(devices(&sandbox, "")["count"].is_null());
    assert_eq!(sandbox.survivors(), []);
}

#[test]
fn a_tile_has_its_share_of_the_cards_memory() {
    let sandbox = Sandbox::on("intel-max-1550-4");
    sandbox.script(
        "bin/xpu-smi",
        r#"echo Memory Physical Size; printf '"131072.00 MiB"\n%.0s' 1 2 3 4"#,
    );
    assert_eq!(devices(&sandbox, "")["memory_mib"], 65536);
    assert_eq!(devices(&sandbox, "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE")["memory_mib"], 131072);
}

#[test]
fn shm_is_zero_when_missing() {
    let sandbox = Sandbox::new();
    assert_eq!(devices(&sandbox, "")["shm_mib"], 0);
    sandbox.write("root/dev/shm/file", "");
    let size = sandbox.sh("echo $(( $(stat -f -c '%b * %S' root/dev/shm) >> 20 ))").out;
    assert_eq!(devices(&sandbox, "")["shm_mib"].to_string(), size.trim());
}

#[test]
fn workers_are_the_least_that_gpus_cores_and_memory_allow() {
    let sandbox = Sandbox::new();
    let cores = rustix::thread::sched_getaffinity(None).unwrap().count();
    sandbox.write("root/proc/meminfo", "MemTotal:       4227858432 kB\n");
    sandbox.run("--workers").prints_just(&cores.to_string());
    build_machine(EIGHT_GPUS, &sandbox.path("root"));
    sandbox.run("HIP_VISIBLE_DEVICES=0 --workers").prints_just(&cores.min(16).to_string());
    sandbox
        .sh("taskset -c $(taskset -pc $$ | grep -o '[0-9]*$') rankshim --workers")
        .prints_just("1");
    sandbox.write("root/proc/self/cgroup", "0::/job/step\n");
    sandbox.write("root/sys/fs/cgroup/job/step/memory.max", "max\n");
    for (gib, workers) in [(12_u64, cores.min(2)), (11, 1), (1, 1)] {
        sandbox.write("root/sys/fs/cgroup/job/memory.max", (gib << 30).to_string());
        sandbox.run("--workers").prints_just(&workers.to_string());
    }
    sandbox.write("root/sys/fs/cgroup/job/memory.max", "max");
    sandbox.write("root/sys/fs/cgroup/job/cpu.max", "150000 100000");
    sandbox.run("--workers").prints_just("1");
}
