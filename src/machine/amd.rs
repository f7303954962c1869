//! AMD GPUs: the KFD topology, then ROCr's mask, then HIP's.

use std::path::Path;

use super::device::Device;
use super::gpus::{Driver, Gpus, Variables};
use super::mask::{VisibleDevice, mask, until_bad_or_repeated};
use super::scan::Scan;
use super::sysroot::Sysroot;
use crate::base::env::Env;
use crate::base::text;

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";

pub struct Amd;

impl Driver for Amd {
    fn variables(&self) -> &'static [&'static str] {
        &[ROCR, HIP, CUDA]
    }

    fn scan(&self, root: &Sysroot, _: &Env) -> Scan {
        let mut scan = Scan::default();
        let topology = root.within(NODES);
        let nodes = topology.numbered(".", "");
        if nodes.is_empty() && root.is_wsl() {
            return Scan::counted_by_tool(root.ask("amd-smi list", &[]), "amd", |l| {
                l.starts_with("GPU")
            });
        }
        let kfd = root.may_use("dev/kfd");
        for node in nodes {
            let Ok(properties) = topology.read(format!("{node}/properties")) else {
                let why = "its properties cannot be read, as when a device cgroup denies it";
                scan.add(Device::named(format!("KFD node {node}")), Err(why.into()));
                continue;
            };
            let keys =
                ["simd_count", "drm_render_minor", "unique_id", "gfx_target_version", "device_id"];
            let [simds, minor, unique, version, model] = values(&properties, keys);
            if simds == 0 {
                continue;
            }
            let id = format!("renderD{minor}");
            let access = kfd.clone().and_then(|()| root.may_use(&format!("dev/dri/{id}")));
            let uuid = (unique != 0).then(|| format!("GPU-{unique:016x}"));
            let (major, minor, step) = (version / 10_000, version / 100 % 100, version % 100);
            let arch = (version != 0).then(|| format!("gfx{major}{minor:x}{step:x}"));
            // A card and a partition of one differ only in their SIMDs.
            let model = (model, simds);
            scan.add(Device { uuid, arch, model, card: node, ..Device::named(id) }, access);
        }
        scan
    }

    fn visible(&self, devices: &[Device], env: &Env) -> Vec<VisibleDevice> {
        let left = left_by_rocr(devices, env);
        let mut positions: Vec<usize> = (0..left.len()).collect();
        if let Some(list) = mask(env, HIP).or_else(|| mask(env, CUDA)) {
            positions.clear();
            for position in list.split(',').map_while(|entry| hip_entry(entry, &left, devices)) {
                if !positions.contains(&position) {
                    positions.push(position);
                }
            }
        }
        positions
            .into_iter()
            .map(|at| VisibleDevice { index: left[at], entry: at.to_string() })
            .collect()
    }

    fn confine(&self, gpus: &Gpus, chosen: &[&VisibleDevice], env: &Env) -> Variables {
        // ROCr's mask confines OpenCL too, and a binder script can replace it or count within it.
        let rocr = (ROCR, text::join(chosen.iter().map(|visible| visible.index), ","));
        let Some(inner) = [HIP, CUDA].into_iter().find(|name| env.raw(name).is_some()) else {
            return vec![rocr];
        };
        let in_order = |count| text::join(0..count, ",");
        let left = left_by_rocr(&gpus.devices, env).len();
        if env.text(inner) == Some(in_order(left)) {
            // The caller's mask chooses nothing, as when Slurm sets them all, so keep it that way.
            return vec![rocr, (inner, in_order(chosen.len()))];
        }
        // It counts within what ROCr leaves, so it is the one to narrow.
        vec![(inner, VisibleDevice::mask(chosen))]
    }

    fn reorders(&self) -> bool {
        true
    }

    fn memory_mib(&self, gpus: &Gpus, index: usize) -> Option<u64> {
        let banks = Path::new(NODES).join(format!("{}/mem_banks", gpus.devices[index].card));
        let frame_buffer_bytes = |bank: usize| {
            let properties = gpus.root.read(banks.join(format!("{bank}/properties"))).ok()?;
            let [heap, bytes] = values(&properties, ["heap_type", "size_in_bytes"]);
            matches!(heap, 1 | 2).then_some(bytes)
        };
        let sizes = gpus.root.numbered(&banks, "").into_iter().filter_map(frame_buffer_bytes);
        sizes.reduce(u64::saturating_add).map(|bytes| bytes >> 20)
    }
}

/// The values of these keys among `key decimal` lines; 0 for one that is missing.
fn values<const N: usize>(text: &str, keys: [&str; N]) -> [u64; N] {
    let mut values = [0; N];
    for line in text.as_bytes().split(|byte| *byte == b'\n') {
        let has_key =
            |key: &&str| line.get(key.len()) == Some(&b' ') && line.starts_with(key.as_bytes());
        if let Some(index) = keys.iter().position(has_key) {
            let digits = str::from_utf8(&line[keys[index].len() + 1..]).unwrap_or_default();
            values[index] = digits.parse().unwrap_or(0);
        }
    }
    values
}

fn left_by_rocr(devices: &[Device], env: &Env) -> Vec<usize> {
    match mask(env, ROCR) {
        Some(list) => until_bad_or_repeated(list.split(',').map(|e| rocr_entry(e, devices))),
        None => (0..devices.len()).collect(),
    }
}

fn rocr_entry(entry: &str, devices: &[Device]) -> Option<usize> {
    let entry = entry.trim().to_lowercase();
    let Some(digits) = entry.strip_prefix("gpu-").filter(|digits| !digits.is_empty()) else {
        return entry.parse().ok().filter(|index| *index < devices.len());
    };
    let begins_so = |uuid: &str| uuid["GPU-".len()..].starts_with(digits);
    let mut matches =
        (0..devices.len()).filter(|i| devices[*i].uuid.as_deref().is_some_and(begins_so));
    matches.next().filter(|_| matches.next().is_none())
}

/// A position among the devices that ROCr has `left`.
fn hip_entry(entry: &str, left: &[usize], devices: &[Device]) -> Option<usize> {
    if entry.starts_with("GPU-") {
        return left
            .iter()
            .position(|i| devices[*i].uuid.as_ref().is_some_and(|u| u.starts_with(entry)));
    }
    entry.parse().ok().filter(|at: &usize| *at < left.len() && at.to_string() == entry)
}
