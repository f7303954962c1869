//! One process, as its folder in `/proc` describes it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rustix::time::{ClockId, clock_gettime};

/// The name of a folder in `/proc`.
pub(super) type ProcEntry = u32;

/// In place of a state's letter, for a live process that `/proc` does not show.
pub(super) const UNKNOWN_STATE: char = '?';

/// The kernel's flags `PF_EXITING` and `PF_SIGNALED`.
const EXITING: u64 = 0x4 | 0x400;

pub struct Process {
    pub pid: Pid,
    /// `None` if it is unknown, or its leader is outside our namespace.
    pub group: Option<Pid>,
    /// The program's file name, cut to 15 bytes.
    pub name: String,
    pub(super) entry: Option<ProcEntry>,
    pub(super) parent_entry: ProcEntry,
    pub(super) state: char,
    pub(super) threads: u64,
    pub(super) cpu_ticks: u64,
    pub start_ticks: u64,
    pub(super) ignored_signals: u64,
    /// It has been killed, or has begun to exit.
    pub is_dying: bool,
}

impl Process {
    /// Its ids are those of `/proc` until `ProcView::translate` has made them ours.
    pub(super) fn read(entry: ProcEntry) -> Option<Self> {
        let stat = fs::read(format!("/proc/{entry}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let field =
            |number: usize| fields.get(number - 3).and_then(|f| f.parse::<u64>().ok()).unwrap_or(0);
        Some(Self {
            pid: Pid::from_raw(entry as i32)?,
            group: Pid::from_raw(field(5) as i32),
            name: name.into(),
            entry: Some(entry),
            parent_entry: field(4) as ProcEntry,
            state: rest.chars().next()?,
            threads: field(20),
            cpu_ticks: field(14) + field(15),
            start_ticks: field(22),
            ignored_signals: field(33),
            is_dying: field(9) & EXITING != 0 || field(31) >> (libc::SIGKILL - 1) & 1 == 1,
        })
    }

    /// This process, then its parent, and so on.
    pub(super) fn lineage(entry: ProcEntry) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::read(entry), |process| Self::read(process.parent_entry))
    }

    /// As `/proc` numbers it, which need not be as we do.
    pub fn parent_number(&self) -> i32 {
        self.parent_entry as i32
    }

    pub fn is_child_of(&self, other: &Self) -> bool {
        other.entry == Some(self.parent_entry)
    }

    /// A process whose first thread has ended shows as a zombie while its others run.
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, 'Z' | 'X') || self.threads > 1
    }

    /// As `is_alive`, but looks again.
    pub fn is_still_alive(&self) -> bool {
        let now = self.entry.and_then(Self::read);
        now.is_some_and(|now| now.start_ticks == self.start_ticks && now.is_alive())
    }

    /// Without `/proc`, any live process may be.
    pub fn is_busy(&self) -> bool {
        matches!(self.state, 'R' | 'D' | UNKNOWN_STATE)
    }

    pub fn is_stopped(&self) -> bool {
        self.state == 'T'
    }

    /// A stopped process acts on SIGTERM only once it goes on.
    pub fn ask_to_end(&self) {
        let _ = kill_process(self.pid, Signal::TERM);
        if self.is_stopped() {
            let _ = kill_process(self.pid, Signal::CONT);
        }
    }

    pub fn state(&self) -> &'static str {
        match self.state {
            'R' => "running",
            'D' => "uninterruptible",
            'T' | 't' => "stopped",
            UNKNOWN_STATE => "alive",
            _ => "sleeping",
        }
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        self.entry.map(|_| from_ticks(self.cpu_ticks))
    }

    /// How long ago it started.
    pub fn age(&self) -> Duration {
        let since_boot = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        since_boot.saturating_sub(from_ticks(self.start_ticks))
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored_signals >> (signal - 1) & 1 == 1
    }

    /// Where `/proc` has one of its files.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        Some(format!("/proc/{}/{name}", self.entry?).into())
    }

    /// One of its files in `/proc`; empty if we may not read it.
    pub fn file(&self, name: &str) -> Vec<u8> {
        self.path(name).and_then(|path| fs::read(path).ok()).unwrap_or_default()
    }

    pub fn command(&self) -> String {
        self.show_command(&self.words())
    }

    pub fn words(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.file("cmdline"))
            .split_terminator('\0')
            .map(String::from)
            .collect()
    }

    pub fn show_command(&self, words: &[String]) -> String {
        let words = words.join(" ");
        crate::base::text::excerpt(if words.is_empty() { &self.name } else { &words }, 160)
    }
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}
