//! The machine's accelerators, as a given environment lets a process see them.

mod amd;
mod detect;
mod device;
mod gpus;
mod host;
mod intel;
mod ipu;
mod mask;
mod nvidia;
mod scan;
mod sysroot;
mod tpu;
mod vendor;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use crate::base::env::Env;
use detect::driver_of;
pub use device::{Denied, Device};
pub use gpus::{Gpus, Variables};
pub use mask::VisibleDevice;
use sysroot::Sysroot;
pub use vendor::Vendor;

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
        let names = Vendor::ALL.iter().flat_map(|vendor| driver_of(*vendor).variables());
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

    pub fn oom_kills(&self) -> Option<u64> {
        host::oom_kills(&self.root)
    }

    pub fn shm(&self) -> host::SharedMemory {
        host::shared_memory(&self.root)
    }

    pub fn device_folder(&self) -> PathBuf {
        self.root.path("dev")
    }
}
