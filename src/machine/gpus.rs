//! The devices that one environment sees, and the variables that choose among them.

use std::cell::OnceCell;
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
    /// Those of the driver's variables that are set.
    variables: Variables,
    /// Of each device.
    kinds: OnceCell<Vec<(u64, u64)>>,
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
        let variables = names.filter_map(|name| Some((*name, mask(env, name)?))).collect();
        Self {
            vendor,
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

    pub(super) fn driver(&self) -> Option<&'static dyn Driver> {
        self.vendor.map(Vendor::driver)
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().find(|(set, _)| *set == name).map(|(_, value)| &**value)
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
        if (1..self.devices.len()).contains(&self.visible.len()) && self.is_order_hidden() {
            return self.common_to_all(|index| self.memory_mib_of(index));
        }
        self.visible.iter().map(|visible| self.memory_mib_of(visible.index)).min()?
    }

    pub fn memory_mib_of(&self, index: usize) -> Option<u64> {
        self.driver()?.memory_mib(self, index)
    }

    /// The first visible device's.
    pub fn arch(&self) -> Option<String> {
        self.arch_at(0)
    }

    /// That of this position of `visible`.
    pub fn arch_at(&self, position: usize) -> Option<String> {
        let visible = self.visible.get(position)?;
        match self.is_order_hidden() {
            true => self.common_to_all(|index| self.arch_of(index)),
            false => self.arch_of(visible.index),
        }
    }

    /// A fact that holds whichever device an index stands for.
    fn common_to_all<T: PartialEq>(&self, fact: impl Fn(usize) -> Option<T>) -> Option<T> {
        let first = fact(0);
        (1..self.devices.len()).all(|index| fact(index) == first).then_some(first)?
    }

    pub fn arch_of(&self, index: usize) -> Option<String> {
        self.driver()?.arch(self, index)
    }

    pub fn mask_variables(&self) -> &'static [&'static str] {
        self.driver().map_or(&[], Driver::masks)
    }

    /// The variables that hide devices, if any do.
    pub fn hiding_masks(&self) -> Option<String> {
        let shown = self.variables.iter().map(|(name, value)| format!("{name}={value}"));
        (self.visible.len() < self.devices.len()).then(|| crate::base::text::join(shown, " "))
    }

    /// Whether a test can be given other GPUs than its first without hiding any.
    pub fn can_reorder(&self) -> bool {
        self.follows_mask_order()
            && !self.is_order_hidden()
            && self.are_alike(self.visible.iter().map(|visible| visible.index))
    }

    pub fn follows_mask_order(&self) -> bool {
        self.driver().is_some_and(Driver::reorders)
    }

    pub(super) fn are_alike(&self, indices: impl Iterator<Item = usize>) -> bool {
        let Some(driver) = self.driver().filter(|_| self.devices.len() > 1) else { return true };
        let read = || (0..self.devices.len()).map(|index| driver.kind(self, index)).collect();
        let kinds = self.kinds.get_or_init(read);
        let mut kinds = indices.map(|index| kinds[index]);
        kinds.next().is_none_or(|first| kinds.all(|kind| kind == first))
    }

    /// Whether there is no telling which device the runtime means by an index.
    fn is_order_hidden(&self) -> bool {
        self.driver().is_some_and(|driver| driver.hides_order(self))
    }

    /// What to set so that the runtime numbers the devices as we do, if it would not and if that
    /// overrides no choice of the caller's.
    pub fn order_variable(&self) -> Option<(&'static str, String)> {
        self.driver()?.order_variable(self).filter(|_| self.is_order_hidden())
    }

    /// The ids of all hardware that a test may use through this position of `visible`.
    pub fn hardware_at(&self, position: usize, with_order_variable: bool) -> Vec<String> {
        let index = self.visible[position].index;
        if self.is_order_hidden() && !with_order_variable {
            // It could be any. The extra id lets runs that count this way still spread out.
            let all = self.devices.iter().map(|device| device.id.clone());
            return all.chain([format!("runtime's device {index}")]).collect();
        }
        let device = &self.devices[index];
        [&device.id].into_iter().chain(&device.covers).cloned().collect()
    }

    /// The variables under which a child sees these positions of `visible`, in this order.
    pub fn confine(&self, positions: &[usize], env: &Env) -> Variables {
        let chosen: Vec<_> = positions.iter().map(|position| &self.visible[*position]).collect();
        self.driver().map_or_else(Vec::new, |driver| driver.confine(self, &chosen, env))
    }
}
