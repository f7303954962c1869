//! Access to the kernel's files, or to a folder that stands in for them, and to vendors' tools.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, AtFlags, Mode, OFlags, RawDir};
use rustix::io::Errno;

use super::device::Device;
use crate::base::env::Env;
use crate::base::{console, sort, text};
use crate::probe::cache::{self, Failure};
use crate::probe::{self};

const TOOL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum ToolAnswer {
    Text(String),
    NotInstalled,
    Failed,
}

impl ToolAnswer {
    pub fn text(self) -> Option<String> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

pub struct Sysroot {
    root: PathBuf,
    /// The root, opened when first needed, since most paths are looked up from it.
    folder: OnceCell<Option<OwnedFd>>,
    dev: OnceCell<Vec<String>>,
    answers: RefCell<BTreeMap<&'static str, ToolAnswer>>,
}

impl Sysroot {
    pub fn new(env: &Env) -> Self {
        let root = env.get("RANKSHIM_SYSROOT").map_or("/".into(), PathBuf::from);
        Self { root, folder: OnceCell::new(), dev: OnceCell::new(), answers: RefCell::default() }
    }

    /// A folder as a root of its own, so that the way to it is walked once for all its files.
    pub fn within(&self, folder: &str) -> Self {
        let opened = self.open(folder.as_ref(), OFlags::PATH).ok();
        Self {
            root: self.path(folder),
            folder: opened.into(),
            dev: OnceCell::new(),
            answers: RefCell::default(),
        }
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    fn folder(&self) -> Result<&OwnedFd, Errno> {
        let open =
            || rustix::fs::open(&self.root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        self.folder.get_or_init(open).as_ref().ok_or(Errno::NOENT)
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        rustix::fs::openat(self.folder()?, path, flags | OFlags::CLOEXEC, Mode::empty())
    }

    fn access(&self, path: &Path, access: Access) -> Result<(), Errno> {
        rustix::fs::accessat(self.folder()?, path, access, AtFlags::empty())
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.access(path.as_ref(), Access::EXISTS).is_ok()
    }

    /// A small kernel file, which comes whole in one read.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<String> {
        let mut page = [MaybeUninit::uninit(); 4096];
        let (bytes, _) = rustix::io::read(self.open(path.as_ref(), OFlags::RDONLY)?, &mut page)?;
        Ok(str::from_utf8(bytes).map_err(io::Error::other)?.trim_ascii_end().into())
    }

    pub fn holds(&self, path: impl AsRef<Path>, value: &str) -> bool {
        self.read(path).is_ok_and(|text| text == value)
    }

    /// The last part of a link's target.
    pub fn link_name(&self, path: impl AsRef<Path>) -> Option<String> {
        let target = rustix::fs::readlinkat(self.folder().ok()?, path.as_ref(), Vec::new()).ok()?;
        Some(target.to_str().ok()?.rsplit('/').next()?.into())
    }

    /// The names in a folder, in no order; none if it cannot be read.
    fn names(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let mut names = Vec::new();
        let Ok(folder) = self.open(folder.as_ref(), OFlags::DIRECTORY) else { return names };
        let mut page = [MaybeUninit::uninit(); 4096];
        let mut entries = RawDir::new(folder, &mut page);
        while let Some(Ok(entry)) = entries.next() {
            names.extend(
                entry
                    .file_name()
                    .to_str()
                    .ok()
                    .filter(|name| !name.starts_with('.'))
                    .map(String::from),
            );
        }
        names
    }

    pub fn sorted_names(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let mut names = self.names(folder);
        sort::by(&mut names, String::cmp);
        names
    }

    /// Every `n` for which the folder holds `<prefix><n>`, in order.
    pub fn numbered(&self, folder: impl AsRef<Path>, prefix: &str) -> Vec<usize> {
        numbers(&self.names(folder), prefix)
    }

    /// As `numbered`, for `/dev`, which several vendors ask about and which is listed once.
    pub fn numbered_nodes(&self, prefix: &str) -> Vec<usize> {
        numbers(self.dev(), prefix)
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.dev().iter().any(|node| node == name)
    }

    fn dev(&self) -> &[String] {
        self.dev.get_or_init(|| self.names("dev"))
    }

    /// Under WSL every GPU hides behind this one node, and only a tool can count them.
    pub fn is_wsl(&self) -> bool {
        self.has_node("dxg")
    }

    /// Whether a device node can be opened, and if not, why. `access` consults the device cgroup
    /// just as `open` does, and it wakes no GPU.
    pub fn may_use(&self, node: &str) -> Result<(), String> {
        self.access(node.as_ref(), Access::READ_OK | Access::WRITE_OK).map_err(|error| {
            let absent = error == Errno::NOENT;
            format!("/{node} is {}", if absent { "missing" } else { "not accessible to this user" })
        })
    }

    /// The folder of PCI devices, and the addresses there of one vendor's, in order.
    pub fn pci_devices(&self, vendor: &str) -> (Self, Vec<String>) {
        let pci = self.within("sys/bus/pci/devices");
        let mut addresses = pci.sorted_names(".");
        addresses.retain(|address| {
            address.ends_with(".0") && pci.holds(format!("{address}/vendor"), vendor)
        });
        (pci, addresses)
    }

    /// Keeps a slow answer about this machine until it is rebooted or `stamp` changes.
    pub fn until_reboot(
        &self,
        question: &str,
        stamp: &str,
        ask: impl FnOnce() -> Result<String, Failure>,
    ) -> Result<String, Failure> {
        const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
        let boot = self.read(BOOT_ID).or_else(|_| self.read(Path::new("/").join(BOOT_ID)));
        let question = format!("{question} {}", self.root.display());
        cache::remember(&question, &format!("{} {stamp}", boot.unwrap_or_default()), ask)
    }

    /// Runs a vendor's tool. What it lists depends on which `devices` we may use.
    pub fn ask(&self, command: &'static str, devices: &[Device]) -> ToolAnswer {
        let ask = || {
            let mut argv: Vec<std::ffi::OsString> = command.split(' ').map(Into::into).collect();
            let Some(tool) = Env::default().find_program(&argv[0]) else {
                return ToolAnswer::NotInstalled;
            };
            let ids = text::join(devices.iter().map(|device| &device.id), " ");
            let stamp = cache::file_stamp(&tool);
            argv[0] = tool.into();
            let run = || probe::run(&argv, TOOL_DEADLINE, || ());
            self.until_reboot(&format!("{command} {ids}"), &stamp, run).map_or_else(
                |failure| {
                    console::warn(format_args!("{} {failure}", argv[0].display()));
                    ToolAnswer::Failed
                },
                ToolAnswer::Text,
            )
        };
        self.answers.borrow_mut().entry(command).or_insert_with(ask).clone()
    }
}

fn numbers(names: &[String], prefix: &str) -> Vec<usize> {
    let mut numbers: Vec<_> =
        names.iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// A tool's row for one of `count` devices. If it lists other devices than we see, the rows
/// tell something only when they all agree.
pub fn row_for<T: PartialEq + Clone>(rows: &[T], index: usize, count: usize) -> Option<T> {
    if rows.len() == count {
        return rows.get(index).cloned();
    }
    rows.first().filter(|first| rows.iter().all(|row| row == *first)).cloned()
}
