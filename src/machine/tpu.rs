//! Google TPUs: PCI devices, and libtpu's variables.

use super::device::Device;
use super::gpus::{Driver, Gpus, Variables};
use super::mask::VisibleDevice;
use super::scan::Scan;
use super::sysroot::Sysroot;
use crate::base::env::Env;

const MASK: &str = "TPU_VISIBLE_CHIPS";
const GOOGLE: &str = "0x1ae0";

/// Google's network cards and disks have other ids.
const CHIPS: [(&str, &str); 7] = [
    ("0x0027", "v3"),
    ("0x0056", "plc"),
    ("0x005e", "v4"),
    ("0x0062", "v5p"),
    ("0x0063", "v5e"),
    ("0x006f", "v6e"),
    ("0x0076", "tpu7x"),
];

pub struct Tpu;

impl Driver for Tpu {
    fn variables(&self) -> &'static [&'static str] {
        &[MASK]
    }

    fn scan(&self, root: &Sysroot, _: &Env) -> Scan {
        let mut scan = Scan::default();
        let through_vfio = root.numbered_nodes("accel").is_empty();
        // Without a node that could be a chip's, spare the walk over every PCI device.
        if through_vfio && root.numbered("dev/vfio", "").is_empty() {
            return scan;
        }
        let (pci, addresses) = root.pci_devices(GOOGLE);
        let chips = addresses.into_iter().filter_map(|address| {
            let id = pci.read(format!("{address}/device")).ok()?;
            Some((address, CHIPS.iter().find(|(known, _)| *known == id)?.1))
        });
        for (number, (address, arch)) in chips.enumerate() {
            let node = if through_vfio {
                let group = pci.link_name(format!("{address}/iommu_group"));
                format!("dev/vfio/{}", group.unwrap_or_else(|| number.to_string()))
            } else {
                format!("dev/accel{number}")
            };
            scan.add(
                Device { arch: Some(arch.into()), ..Device::named(address) },
                root.may_use(&node),
            );
        }
        scan
    }

    fn visible(&self, devices: &[Device], env: &Env) -> Vec<VisibleDevice> {
        env.text(MASK).map_or_else(
            || VisibleDevice::all(devices.len()),
            |list| VisibleDevice::listed(&list, devices.len()),
        )
    }

    fn confine(&self, gpus: &Gpus, chosen: &[&VisibleDevice], _: &Env) -> Variables {
        // No value is known to hide every chip.
        if chosen.is_empty() {
            return Vec::new();
        }
        let mut variables = vec![(MASK, VisibleDevice::mask(chosen))];
        if chosen.len() < gpus.devices.len() {
            let bounds =
                if chosen.len() == 4 { "2,2,1".into() } else { format!("1,{},1", chosen.len()) };
            variables.extend([
                ("TPU_HOST_BOUNDS", "1,1,1".into()),
                ("TPU_CHIPS_PER_HOST_BOUNDS", bounds),
            ]);
        }
        variables
    }
}
