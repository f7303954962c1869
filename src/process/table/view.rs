//! Which PID namespace `/proc` was mounted for. We find out only when it is first needed.

use std::fs;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, getpid};

use super::process::{ProcEntry, Process};

static VIEW: OnceLock<Option<ProcView>> = OnceLock::new();

/// A `/proc` that has us in it: that of our own namespace, or of one that contains ours.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ProcView {
    /// How many levels our namespace lies below that of `/proc`.
    depth: usize,
}

const OURS: ProcView = ProcView { depth: 0 };

impl ProcView {
    pub(super) fn get() -> Option<Self> {
        *VIEW.get_or_init(|| {
            let status = fs::read("/proc/self/status").ok()?;
            match ids(&status, "NSpid:").len() {
                // Linux before 4.1, and some sandboxes, have no such line.
                0 => (ids(&status, "Pid:") == [getpid().as_raw_pid()]).then_some(OURS),
                levels => Some(Self { depth: levels - 1 }),
            }
        })
    }

    pub(super) fn own_entry(self) -> Option<ProcEntry> {
        if self == OURS {
            return Some(getpid().as_raw_pid() as ProcEntry);
        }
        fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()
    }

    /// Gives one of our ancestors or descendants the ids that it has in our namespace, if any.
    pub(super) fn translate(self, process: Process) -> Option<Process> {
        if self == OURS {
            return Some(process);
        }
        let status = process.file("status");
        let ours = |key| Pid::from_raw(*ids(&status, key).get(self.depth)?);
        Some(Process { pid: ours("NSpid:")?, group: ours("NSpgid:"), ..process })
    }
}

/// The numbers on one line of a `status` file, from the outermost namespace inwards.
fn ids(status: &[u8], key: &str) -> Vec<i32> {
    let status = String::from_utf8_lossy(status);
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    line.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

/// Whether `/proc/PID` is the process `PID`, as every debugger assumes.
pub fn proc_is_ours() -> bool {
    ProcView::get() == Some(OURS)
}

/// What is wrong with `/proc`, once, and only after it has been needed.
pub fn take_warning() -> Option<&'static str> {
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    let warning = match *VIEW.get()? {
        Some(OURS) => return None,
        Some(_) => "/proc is that of another PID namespace, so no stacks can be taken",
        None => {
            "/proc is missing or is that of another PID namespace, so the test's processes cannot be described"
        }
    };
    (!IS_TAKEN.swap(true, Ordering::Relaxed)).then_some(warning)
}

/// As `proc_is_ours`, but cheaper, and wrong only if two namespaces give us one id.
pub fn proc_shows_our_id() -> bool {
    fs::read_link("/proc/self").is_ok_and(|entry| entry == getpid().to_string())
}
