//! The machine's accelerators, as a given environment lets a process see them.

mod amd;
mod gpus;
mod host;
mod intel;
mod ipu;
mod mask;
mod nvidia;
mod sysroot;
mod tpu;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;

pub use gpus::Gpus;
pub use mask::VisibleDevice;
use mask::{leading_integer, mask, until_bad_or_repeated};
use sysroot::{Sysroot, ToolAnswer};

use crate::base::env::Env;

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

#[derive(Clone, Default)]
pub struct Device {
    /// Names the hardware the same way for every user and container of the machine.
    pub id: String,
    /// The ids of the other devices that it covers, as a card covers its tiles.
    covers: Vec<String>,
    pub uuid: Option<String>,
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
pub struct Denied {
    pub id: String,
    pub why: String,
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

/// The chosen vendor and the value of every mask.
type CacheKey = (Option<Vendor>, Vec<Option<OsString>>);

pub struct Machine {
    root: Rc<Sysroot>,
    seen: RefCell<Vec<(CacheKey, Rc<Gpus>)>>,
}

impl Machine {
    pub fn new(env: &Env) -> Self {
        Self { root: Rc::new(Sysroot::new(env)), seen: RefCell::default() }
    }

    pub fn gpus(&self, env: &Env, vendor: Option<Vendor>) -> Rc<Gpus> {
        let names = Vendor::ALL.iter().flat_map(|vendor| vendor.driver().variables());
        let key = (vendor, names.map(|name| env.raw(name)).collect());
        let mut seen = self.seen.borrow_mut();
        if let Some((_, gpus)) = seen.iter().find(|(earlier, _)| *earlier == key) {
            return gpus.clone();
        }
        let gpus = Rc::new(Gpus::find(self.root.clone(), env, vendor));
        seen.push((key, gpus.clone()));
        gpus
    }

    pub fn cores(&self) -> u64 {
        host::cores(&self.root)
    }

    pub fn memory_mib(&self) -> u64 {
        host::memory_mib(&self.root)
    }

    pub fn shm(&self) -> host::SharedMemory {
        host::shared_memory(&self.root)
    }

    pub fn device_folder(&self) -> PathBuf {
        self.root.path("dev")
    }
}
