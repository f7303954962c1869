//! The devices that one environment sees, and what a vendor's driver must tell about them.

use std::cell::OnceCell;
use std::rc::Rc;

use super::device::{Denied, Device};
use super::mask::VisibleDevice;
use super::scan::Scan;
use super::sysroot::Sysroot;
use super::vendor::Vendor;
use crate::base::env::Env;

/// The accelerators of the vendor that counts.
pub struct Gpus {
    pub vendor: Option<Vendor>,
    pub(super) driver: Option<&'static dyn Driver>,
    /// Those that could be used were there no mask.
    pub devices: Vec<Device>,
    pub visible: Vec<VisibleDevice>,
    pub simulated: bool,
    pub(super) uncertain: bool,
    pub denied: Vec<Denied>,
    /// Those of the driver's variables that are set.
    pub(super) variables: Variables,
    /// Of each device.
    pub(super) kinds: OnceCell<Vec<(u64, u64)>>,
    pub(super) root: Rc<Sysroot>,
}

impl Gpus {
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().find(|(set, _)| *set == name).map(|(_, value)| &**value)
    }

    pub fn count(&self) -> Option<usize> {
        (!self.uncertain).then_some(self.visible.len())
    }

    /// Every position among the visible GPUs, with these ones first.
    pub fn positions_starting_with(&self, first: &[usize]) -> Vec<usize> {
        let others = (0..self.visible.len()).filter(|position| !first.contains(position));
        first.iter().copied().chain(others).collect()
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
        self.driver?.memory_mib(self, index)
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
        self.driver?.arch(self, index)
    }

    pub fn mask_variables(&self) -> &'static [&'static str] {
        self.driver.map_or(&[], Driver::masks)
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
        self.driver.is_some_and(Driver::reorders)
    }

    pub(super) fn are_alike(&self, indices: impl Iterator<Item = usize>) -> bool {
        let Some(driver) = self.driver.filter(|_| self.devices.len() > 1) else { return true };
        let read = || (0..self.devices.len()).map(|index| driver.kind(self, index)).collect();
        let kinds = self.kinds.get_or_init(read);
        let mut kinds = indices.map(|index| kinds[index]);
        kinds.next().is_none_or(|first| kinds.all(|kind| kind == first))
    }

    /// Whether there is no telling which device the runtime means by an index.
    fn is_order_hidden(&self) -> bool {
        self.driver.is_some_and(|driver| driver.hides_order(self))
    }

    /// What to set so that the runtime numbers the devices as we do, if it would not and if that
    /// overrides no choice of the caller's.
    pub fn order_variable(&self) -> Option<(&'static str, String)> {
        self.driver?.order_variable(self).filter(|_| self.is_order_hidden())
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
        self.driver.map_or_else(Vec::new, |driver| driver.confine(self, &chosen, env))
    }
}

pub type Variables = Vec<(&'static str, String)>;

/// One vendor's kernel files and mask rules.
pub(super) trait Driver {
    /// Every variable that `scan` and `visible` read.
    fn variables(&self) -> &'static [&'static str];

    /// Those of them that choose devices.
    fn masks(&self) -> &'static [&'static str] {
        self.variables()
    }

    fn scan(&self, root: &Sysroot, env: &Env) -> Scan;

    /// The devices that the masks leave, in the order in which the runtime numbers them.
    fn visible(&self, devices: &[Device], env: &Env) -> Vec<VisibleDevice>;

    /// What to set so that a child sees `chosen` and no others.
    fn confine(&self, gpus: &Gpus, chosen: &[&VisibleDevice], env: &Env) -> Variables;

    /// Whether the runtime numbers devices in the order of the mask.
    fn reorders(&self) -> bool {
        false
    }

    /// Whether the runtime numbers the devices in an order that files do not tell.
    fn hides_order(&self, _gpus: &Gpus) -> bool {
        false
    }

    /// The variable that makes it use our order, unless the caller has relied on its own.
    fn order_variable(&self, _gpus: &Gpus) -> Option<(&'static str, String)> {
        None
    }

    fn memory_mib(&self, _gpus: &Gpus, _index: usize) -> Option<u64> {
        None
    }

    fn arch(&self, gpus: &Gpus, index: usize) -> Option<String> {
        gpus.devices[index].arch.clone()
    }

    /// Equal for devices that can stand in for each other.
    fn kind(&self, gpus: &Gpus, index: usize) -> (u64, u64) {
        gpus.devices[index].model
    }
}
