//! The devices that one environment sees, and the variables that choose among them.

use std::rc::Rc;

use super::{Denied, Device, Driver, Scan, Sysroot, Variables, Vendor, VisibleDevice, mask};
use crate::base::env::Env;

/// The accelerators of the vendor that counts.
pub struct Gpus {
    pub vendor: Option<Vendor>,
    /// Those that could be used were there no mask.
    pub devices: Vec<Device>,
    pub visible: Vec<VisibleDevice>,
    pub simulated: bool,
    uncertain: bool,
    pub denied: Vec<Denied>,
    masks: Variables,
    pub(super) root: Rc<Sysroot>,
}

impl Gpus {
    pub(super) fn find(root: Rc<Sysroot>, env: &Env, chosen: Option<Vendor>) -> Self {
        let vendors = Vendor::ALL.into_iter().filter(|vendor| chosen.is_none_or(|c| c == *vendor));
        let mut scans: Vec<_> = vendors.map(|v| (v, v.driver().scan(&root, env))).collect();
        scans.sort_by_key(|(_, scan)| std::cmp::Reverse((scan.simulated, scan.devices.len())));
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
        let visible = vendor.map_or_else(Vec::new, |v| v.driver().visible(&devices, env));
        let names = best.driver().variables().iter();
        let masks = names.filter_map(|name| Some((*name, mask(env, name)?))).collect();
        Self { vendor, devices, visible, simulated, uncertain, denied, masks, root }
    }

    pub(super) fn driver(&self) -> Option<&'static dyn Driver> {
        self.vendor.map(Vendor::driver)
    }

    pub fn count(&self) -> Option<usize> {
        (!self.uncertain).then_some(self.visible.len())
    }

    /// `none` on a machine that is known to have no accelerator.
    pub fn vendor_name(&self) -> Option<&'static str> {
        self.vendor.map(Vendor::name).or(self.count().map(|_| "none"))
    }

    /// The smallest among the visible devices.
    pub fn memory_mib(&self) -> Option<u64> {
        self.visible.iter().map(|visible| self.memory_mib_of(visible.index)).min()?
    }

    pub fn memory_mib_of(&self, index: usize) -> Option<u64> {
        self.driver()?.memory_mib(self, index)
    }

    /// The first visible device's.
    pub fn arch(&self) -> Option<String> {
        self.arch_of(self.visible.first()?.index)
    }

    pub fn arch_of(&self, index: usize) -> Option<String> {
        self.driver()?.arch(self, index)
    }

    pub fn mask_variables(&self) -> &'static [&'static str] {
        self.driver().map_or(&[], Driver::masks)
    }

    /// The variables that hide devices, if any do.
    pub fn hiding_masks(&self) -> Option<String> {
        let shown = self.masks.iter().map(|(name, value)| format!("{name}={value}"));
        (self.visible.len() < self.devices.len()).then(|| crate::base::text::join(shown, " "))
    }

    /// Whether a test can be given other GPUs than its first without hiding any.
    pub fn can_reorder(&self) -> bool {
        self.driver().is_some_and(Driver::reorders) && self.are_alike()
    }

    fn are_alike(&self) -> bool {
        let mut kinds =
            self.visible.iter().map(|visible| Some(self.driver()?.kind(self, visible.index)));
        kinds.next().is_none_or(|first| kinds.all(|kind| kind == first))
    }

    /// The variables under which a child sees these positions of `visible`, in this order.
    pub fn confine(&self, positions: &[usize], env: &Env) -> Variables {
        let chosen: Vec<_> = positions.iter().map(|position| &self.visible[*position]).collect();
        self.driver().map_or_else(Vec::new, |driver| driver.confine(self, &chosen, env))
    }
}
