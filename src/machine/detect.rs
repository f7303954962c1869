//! Looking for every vendor's devices, and choosing the vendor that counts.

use std::cell::OnceCell;
use std::rc::Rc;

use super::device::Denied;
use super::gpus::{Driver, Gpus};
use super::mask::mask;
use super::scan::Scan;
use super::sysroot::Sysroot;
use super::vendor::Vendor;
use super::{amd, intel, ipu, nvidia, tpu};
use crate::base::env::Env;
use crate::base::sort;

impl Gpus {
    pub(super) fn find(root: Rc<Sysroot>, env: &Env, chosen: Option<Vendor>) -> Self {
        let vendors = Vendor::ALL.into_iter().filter(|vendor| chosen.is_none_or(|c| c == *vendor));
        let mut scans: Vec<_> = vendors.map(|v| (v, driver_of(v).scan(&root, env))).collect();
        sort::by_key(&mut scans, |(_, scan)| {
            std::cmp::Reverse((scan.simulated, scan.devices.len()))
        });
        let (best, Scan { devices, mut denied, mut uncertain, simulated }) = scans.remove(0);
        for (_, other) in scans {
            let why = || format!("only {} devices count; see RANKSHIM_VENDOR", best.name());
            denied.extend(
                other.devices.into_iter().map(|device| Denied { id: device.id, why: why() }),
            );
            denied.extend(other.denied);
            uncertain |= other.uncertain && devices.is_empty();
        }
        let vendor = Some(best).filter(|_| !devices.is_empty());
        let visible = vendor.map_or_else(Vec::new, |v| driver_of(v).visible(&devices, env));
        let names = driver_of(best).variables().iter();
        let variables = names.filter_map(|name| Some((*name, mask(env, name)?))).collect();
        Self {
            vendor,
            driver: vendor.map(driver_of),
            devices,
            visible,
            simulated,
            uncertain,
            denied,
            variables,
            kinds: OnceCell::new(),
            root,
        }
    }
}

pub(super) fn driver_of(vendor: Vendor) -> &'static dyn Driver {
    match vendor {
        Vendor::Nvidia => &nvidia::Nvidia,
        Vendor::Amd => &amd::Amd,
        Vendor::Intel => &intel::Intel,
        Vendor::Tpu => &tpu::Tpu,
        Vendor::Ipu => &ipu::Ipu,
    }
}
