//! AMD GPUs: the KFD topology, then ROCr's mask, then HIP's.

use std::path::Path;

use super::sysroot::Sysroot;
use super::{Device, Driver, Gpus, Scan, Seat, Variables, mask, until_bad_or_repeated};
use crate::env::Env;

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
        let nodes = root.numbered(NODES, "");
        if nodes.is_empty() && root.is_wsl() {
            return Scan::counted_by_tool(root.ask("amd-smi list", &[]), "amd", |l| {
                l.starts_with("GPU")
            });
        }
        let kfd = root.may_use("dev/kfd");
        for node in nodes {
            let folder = Path::new(NODES).join(node.to_string());
            let Ok(properties) = root.read(folder.join("properties")) else {
                let why = "its properties cannot be read, as when a device cgroup denies it";
                scan.add(Device::named(format!("KFD node {node}")), Err(why.into()));
                continue;
            };
            let get = |key| property(&properties, key).unwrap_or(0);
            if get("simd_count") == 0 {
                continue;
            }
            let id = format!("renderD{}", get("drm_render_minor"));
            let access = kfd.clone().and_then(|()| root.may_use(&format!("dev/dri/{id}")));
            let known = |key| Some(get(key)).filter(|value| *value != 0);
            let uuid = known("unique_id").map(|unique| format!("GPU-{unique:016x}"));
            let arch = known("gfx_target_version")
                .map(|v| format!("gfx{}{:x}{:x}", v / 10_000, v / 100 % 100, v % 100));
            scan.add(Device { uuid, arch, folder, ..Device::named(id) }, access);
        }
        scan
    }

    fn visible(&self, devices: &[Device], env: &Env) -> Vec<Seat> {
        let left = match mask(env, ROCR) {
            Some(list) => until_bad_or_repeated(list.split(',').map(|e| rocr_entry(e, devices))),
            None => (0..devices.len()).collect(),
        };
        let mut positions: Vec<usize> = (0..left.len()).collect();
        if let Some(list) = mask(env, HIP).or_else(|| mask(env, CUDA)) {
            positions.clear();
            for position in list.split(',').map_while(|entry| hip_entry(entry, &left, devices)) {
                if !positions.contains(&position) {
                    positions.push(position);
                }
            }
        }
        positions.into_iter().map(|at| Seat { index: left[at], entry: at.to_string() }).collect()
    }

    fn confine(&self, _: &Gpus, seats: &[&Seat], env: &Env) -> Variables {
        // Frameworks read CUDA's variable too, and must not find the two at odds.
        let names = [Some(HIP), env.raw(CUDA).filter(|_| env.raw(HIP).is_none()).map(|_| CUDA)];
        names.into_iter().flatten().map(|name| (name, Seat::mask(seats))).collect()
    }

    fn reorders(&self) -> bool {
        true
    }

    fn memory_mib(&self, gpus: &Gpus, index: usize) -> Option<u64> {
        let banks = gpus.devices[index].folder.join("mem_banks");
        let frame_buffer_bytes = |bank: usize| {
            let properties = gpus.root.read(banks.join(format!("{bank}/properties"))).ok()?;
            let is_frame_buffer = matches!(property(&properties, "heap_type")?, 1 | 2);
            property(&properties, "size_in_bytes").filter(|_| is_frame_buffer)
        };
        let sizes = gpus.root.numbered(&banks, "").into_iter().filter_map(frame_buffer_bytes);
        sizes.reduce(u64::saturating_add).map(|bytes| bytes >> 20)
    }

    fn kind(&self, gpus: &Gpus, index: usize) -> Option<String> {
        // An MI300X and an MI325X, or a card and a partition, share an arch. Memory varies by a
        // few MiB between cards of one model.
        let gib = self.memory_mib(gpus, index).map(|mib| (mib + 512) >> 10);
        Some(format!("{:?} {gib:?}", gpus.devices[index].arch))
    }
}

/// The value on a `key decimal` line.
fn property(text: &str, key: &str) -> Option<u64> {
    let starts_line = |at: &usize| *at == 0 || text.as_bytes()[at - 1] == b'\n';
    let mut found = memchr::memmem::find_iter(text.as_bytes(), key).filter(starts_line);
    found.find_map(|at| text[at + key.len()..].strip_prefix(' ')?.lines().next()?.parse().ok())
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
