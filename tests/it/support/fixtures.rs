//! Folders that stand in for a machine's GPUs, and a stand-in for `rocshmem_info`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;

pub const EIGHT_GPUS: &str = "amd-mi300x-8";

pub static MACHINES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let all: Value = serde_json::from_str(include_str!("../../data/machines.json")).unwrap();
    all["machines"].as_array().unwrap().clone()
});

pub fn build_machine(id: &str, root: &Path) {
    let machine = MACHINES.iter().find(|machine| machine["id"] == id).expect("no such fixture");
    let with_parent = |path: &str| {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        root.join(path)
    };
    for folder in machine["dirs"].as_array().unwrap() {
        fs::create_dir_all(root.join(folder.as_str().unwrap())).unwrap();
    }
    for (path, text) in machine["files"].as_object().unwrap() {
        fs::write(with_parent(path), text.as_str().unwrap()).unwrap();
    }
    for (path, target) in machine["symlinks"].as_object().unwrap() {
        symlink(target.as_str().unwrap(), with_parent(path)).unwrap();
    }
}

/// Rows in the probe's layout, with these backends compiled in.
pub fn probe_output(backends: &[&str]) -> String {
    let row = |key: &str, value: &str| format!("# {key:28}: {value:47}#\n");
    let switch = |name: &str| {
        row(
            &format!("USE_{}", name.to_uppercase()),
            if backends.contains(&name) { "ON" } else { "OFF" },
        )
    };
    let others = (0..30).map(|number| row(&format!("OTHER_SWITCH_{number}"), "OFF"));
    let head = ["#".repeat(80) + "\n", row("System Arch", "gfx942:sramecc+"), row("", "gfx90a")];
    head.into_iter().chain(["ro", "ipc", "gda"].map(switch)).chain(others).collect()
}
