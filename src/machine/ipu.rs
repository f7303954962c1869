//! Graphcore IPUs: PCI devices, or the model that JAX runs on the CPU.

use super::device::Device;
use super::gpus::{Driver, Gpus, Variables};
use super::mask::VisibleDevice;
use super::scan::Scan;
use super::sysroot::Sysroot;
use crate::base::env::Env;

const MASK: &str = "JAX_IPU_VISIBLE_DEVICES";
const COUNT: &str = "JAX_IPU_DEVICE_COUNT";
const USE_MODEL: &str = "JAX_IPU_USE_MODEL";
const GRAPHCORE: &str = "0x1d95";

/// Keeps a slip in `JAX_IPU_DEVICE_COUNT` from exhausting our memory.
const MOST_MODELS: usize = 4096;

pub struct Ipu;

impl Driver for Ipu {
    fn variables(&self) -> &'static [&'static str] {
        &[MASK, COUNT, USE_MODEL]
    }

    fn scan(&self, root: &Sysroot, env: &Env) -> Scan {
        let mut scan = Scan { simulated: uses_model(env), ..Scan::default() };
        if scan.simulated {
            let models = 0..stated_count(env).unwrap_or(1).min(MOST_MODELS);
            scan.devices =
                models.map(|number| Device::named(format!("IPU model {number}"))).collect();
        } else if !root.numbered_nodes("ipu").is_empty() {
            for (number, address) in root.pci_devices(GRAPHCORE).1.into_iter().enumerate() {
                scan.add(Device::named(address), root.may_use(&format!("dev/ipu{number}")));
            }
        }
        scan
    }

    fn visible(&self, devices: &[Device], env: &Env) -> Vec<VisibleDevice> {
        let list = env.text(MASK).filter(|_| !uses_model(env));
        let mut listed = list.map_or_else(
            || VisibleDevice::all(devices.len()),
            |list| VisibleDevice::listed(&list, devices.len()),
        );
        listed.truncate(stated_count(env).unwrap_or(usize::MAX));
        listed
    }

    fn confine(&self, gpus: &Gpus, chosen: &[&VisibleDevice], env: &Env) -> Variables {
        let mut variables = Vec::new();
        // No value is known to hide every IPU.
        if !chosen.is_empty() && !gpus.simulated {
            variables.push((MASK, VisibleDevice::mask(chosen)));
        }
        if !chosen.is_empty() && stated_count(env).is_some() {
            variables.push((COUNT, chosen.len().to_string()));
        }
        variables
    }
}

fn uses_model(env: &Env) -> bool {
    let is_true =
        |value: String| ["1", "true", "t", "yes", "y", "on"].contains(&&*value.to_lowercase());
    env.text(USE_MODEL).is_some_and(is_true)
}

fn stated_count(env: &Env) -> Option<usize> {
    env.number(COUNT).filter(|count| *count > 0)
}
