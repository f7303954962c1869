//! The machine's accelerators, as a given environment lets a process see them.

mod amd;
mod host;
mod intel;
mod ipu;
mod nvidia;
pub(crate) mod show;
mod sysroot;
mod tpu;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;

use sysroot::{Sysroot, ToolAnswer};

use crate::env::Env;

/// In the order that settles a tie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
    Tpu,
    Ipu,
}

impl Vendor {
    pub const ALL: [Self; 5] = [Self::Nvidia, Self::Amd, Self::Intel, Self::Tpu, Self::Ipu];
    pub const EXPECTED: &str = "nvidia, amd, intel, tpu or ipu";

    pub fn name(self) -> &'static str {
        ["nvidia", "amd", "intel", "tpu", "ipu"][self as usize]
    }

    fn driver(self) -> &'static dyn Driver {
        [&nvidia::Nvidia as &dyn Driver, &amd::Amd, &intel::Intel, &tpu::Tpu, &ipu::Ipu]
            [self as usize]
    }
}

impl FromStr for Vendor {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        Self::ALL.into_iter().find(|vendor| vendor.name().eq_ignore_ascii_case(name)).ok_or(())
    }
}

pub type Variables = Vec<(&'static str, String)>;

/// One vendor's kernel files and mask rules.
trait Driver {
    /// Every variable that `scan` and `visible` read.
    fn variables(&self) -> &'static [&'static str];

    /// Those of them that choose devices.
    fn masks(&self) -> &'static [&'static str] {
        self.variables()
    }

    fn scan(&self, root: &Sysroot, env: &Env) -> Scan;

    /// The devices that the masks leave, in the order in which the runtime numbers them.
    fn visible(&self, devices: &[Device], env: &Env) -> Vec<Seat>;

    /// What to set so that a child sees `seats` and no others.
    fn confine(&self, gpus: &Gpus, seats: &[&Seat], env: &Env) -> Variables;

    /// Whether the runtime numbers devices in the order of the mask.
    fn reorders(&self) -> bool {
        false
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

#[derive(Clone, Default)]
pub struct Device {
    /// Names the hardware the same way for every user and container of the machine.
    pub id: String,
    uuid: Option<String>,
    arch: Option<String>,
    /// What tells kinds apart.
    model: (u64, u64),
    /// The card or node that it is or belongs to, and how many tiles that has.
    card: usize,
    tiles: usize,
}

impl Device {
    fn named(id: impl Into<String>) -> Self {
        Self { id: id.into(), ..Self::default() }
    }
}

/// A device that is present but cannot be used.
struct Denied {
    id: String,
    why: String,
}

#[derive(Default)]
struct Scan {
    devices: Vec<Device>,
    denied: Vec<Denied>,
    /// Only a tool could tell the count, and it failed.
    uncertain: bool,
    /// The devices are emulated, each process having its own.
    simulated: bool,
}

impl Scan {
    /// One device for each line of a tool's answer that `is_device`.
    fn counted_by_tool(answer: ToolAnswer, vendor: &str, is_device: fn(&str) -> bool) -> Self {
        let uncertain = matches!(answer, ToolAnswer::Failed);
        let count = answer.text().map_or(0, |text| text.lines().filter(|l| is_device(l)).count());
        let device = |card| Device { card, tiles: 1, ..Device::named(format!("{vendor}{card}")) };
        Self { devices: (0..count).map(device).collect(), uncertain, ..Self::default() }
    }

    fn add(&mut self, device: Device, access: Result<(), String>) {
        match access {
            Ok(()) => self.devices.push(device),
            Err(why) => self.denied.push(Denied { id: device.id, why }),
        }
    }
}

/// A visible device.
#[derive(Clone)]
pub struct Seat {
    /// Its place among the usable devices.
    pub index: usize,
    /// What names it in a child's mask.
    entry: String,
}

impl Seat {
    fn numbered(index: usize) -> Self {
        Self { index, entry: index.to_string() }
    }

    fn all(count: usize) -> Vec<Self> {
        (0..count).map(Self::numbered).collect()
    }

    /// The indices in `list`, up to the first that is malformed, out of range or a repeat.
    fn listed(list: &str, count: usize) -> Vec<Self> {
        let indices = list.split(',').map(|entry| entry.trim().parse().ok().filter(|i| *i < count));
        until_bad_or_repeated(indices).into_iter().map(Self::numbered).collect()
    }

    fn mask(seats: &[&Self]) -> String {
        crate::text::join(seats.iter().map(|seat| &seat.entry), ",")
    }
}

fn until_bad_or_repeated(indices: impl Iterator<Item = Option<usize>>) -> Vec<usize> {
    let mut taken = Vec::new();
    for index in indices {
        match index.filter(|index| !taken.contains(index)) {
            Some(index) => taken.push(index),
            None => break,
        }
    }
    taken
}

/// The integer that C's `strtol` would read.
fn leading_integer(entry: &str) -> Option<i64> {
    let entry = entry.trim_start();
    let sign = usize::from(entry.starts_with(['+', '-']));
    let digits = entry[sign..].bytes().take_while(u8::is_ascii_digit).count();
    entry[..sign + digits].parse().ok()
}

/// A mask's value, even if empty.
fn mask(env: &Env, name: &str) -> Option<String> {
    env.raw(name).map(|value| value.to_string_lossy().into_owned())
}

/// The accelerators of the vendor that counts.
pub struct Gpus {
    pub vendor: Option<Vendor>,
    /// Those that could be used were there no mask.
    pub devices: Vec<Device>,
    pub visible: Vec<Seat>,
    pub simulated: bool,
    uncertain: bool,
    denied: Vec<Denied>,
    masks: Variables,
    root: Rc<Sysroot>,
}

impl Gpus {
    fn find(root: Rc<Sysroot>, env: &Env, chosen: Option<Vendor>) -> Self {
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

    fn driver(&self) -> Option<&'static dyn Driver> {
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
        self.visible.iter().map(|seat| self.driver()?.memory_mib(self, seat.index)).min()?
    }

    /// The first visible device's.
    pub fn arch(&self) -> Option<String> {
        self.driver()?.arch(self, self.visible.first()?.index)
    }

    pub fn mask_variables(&self) -> &'static [&'static str] {
        self.driver().map_or(&[], Driver::masks)
    }

    /// The variables that hide devices, if any do.
    pub fn hiding_masks(&self) -> Option<String> {
        let shown = self.masks.iter().map(|(name, value)| format!("{name}={value}"));
        (self.visible.len() < self.devices.len()).then(|| crate::text::join(shown, " "))
    }

    /// Whether a test can be given other GPUs than its first without hiding any.
    pub fn can_reorder(&self) -> bool {
        self.driver().is_some_and(Driver::reorders) && self.are_alike()
    }

    fn are_alike(&self) -> bool {
        let mut kinds = self.visible.iter().map(|seat| Some(self.driver()?.kind(self, seat.index)));
        kinds.next().is_none_or(|first| kinds.all(|kind| kind == first))
    }

    /// The variables under which a child sees these positions of `visible`, in this order.
    pub fn confine(&self, positions: &[usize], env: &Env) -> Variables {
        let seats: Vec<_> = positions.iter().map(|position| &self.visible[*position]).collect();
        self.driver().map_or_else(Vec::new, |driver| driver.confine(self, &seats, env))
    }
}

/// The chosen vendor and the value of every mask.
type Viewpoint = (Option<Vendor>, Vec<Option<OsString>>);

pub struct Machine {
    root: Rc<Sysroot>,
    seen: RefCell<Vec<(Viewpoint, Rc<Gpus>)>>,
}

impl Machine {
    pub fn new(env: &Env) -> Self {
        Self { root: Rc::new(Sysroot::new(env)), seen: RefCell::default() }
    }

    pub fn gpus(&self, env: &Env, vendor: Option<Vendor>) -> Rc<Gpus> {
        let names = Vendor::ALL.iter().flat_map(|vendor| vendor.driver().variables());
        let viewpoint = (vendor, names.map(|name| env.raw(name)).collect());
        let mut seen = self.seen.borrow_mut();
        if let Some((_, gpus)) = seen.iter().find(|(earlier, _)| *earlier == viewpoint) {
            return gpus.clone();
        }
        let gpus = Rc::new(Gpus::find(self.root.clone(), env, vendor));
        seen.push((viewpoint, gpus.clone()));
        gpus
    }

    pub fn shm(&self) -> host::SharedMemory {
        host::shared_memory(&self.root)
    }

    pub fn device_folder(&self) -> PathBuf {
        self.root.path("dev")
    }
}
