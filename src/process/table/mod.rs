//! The processes around us, from `/proc` as far as it can be trusted.
//!
//! A `Pid` here always has its meaning in our own PID namespace, so it is safe to signal. The name
//! of a process's entry in `/proc` is another number if `/proc` was mounted for another namespace.

mod blind;
mod view;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, getpid, getppid, test_kill_process};
use rustix::time::{ClockId, clock_gettime};

use view::View;
pub use view::{proc_is_ours, take_warning};

/// The name of a folder in `/proc`.
type Entry = u32;

/// In place of a state's letter, for a live process that `/proc` does not show.
const UNKNOWN_STATE: char = '?';

pub struct Process {
    pub pid: Pid,
    /// `None` if it is unknown, or its leader is outside our namespace.
    pub group: Option<Pid>,
    /// The program's file name, cut to 15 bytes.
    pub name: String,
    entry: Option<Entry>,
    parent_entry: Entry,
    state: char,
    threads: u64,
    cpu_ticks: u64,
    start_ticks: u64,
    ignored_signals: u64,
}

impl Process {
    /// Its ids are those of `/proc` until [`View::translate`] has made them ours.
    fn read(entry: Entry) -> Option<Self> {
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
            parent_entry: field(4) as Entry,
            state: rest.chars().next()?,
            threads: field(20),
            cpu_ticks: field(14) + field(15),
            start_ticks: field(22),
            ignored_signals: field(33),
        })
    }

    /// This process, then its parent, and so on.
    fn lineage(entry: Entry) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::read(entry), |process| Self::read(process.parent_entry))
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
        let words = self.file("cmdline");
        let words = String::from_utf8_lossy(&words).replace('\0', " ");
        crate::base::text::excerpt(if words.is_empty() { &self.name } else { &words }, 160)
    }
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

/// Our descendants, parents before children. The walk goes below a process only if `enter` agrees.
/// Without `/proc`, only our own children are found.
pub fn descendants(mut enter: impl FnMut(&Process) -> bool) -> Vec<Process> {
    let Some(view) = View::get() else { return blind::children() };
    let mut children: HashMap<Entry, Vec<Process>> = HashMap::new();
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    let entries = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
    for process in entries.filter_map(Process::read) {
        children.entry(process.parent_entry).or_default().push(process);
    }
    let mut children_of = |entry: Option<Entry>| {
        let children = entry.and_then(|entry| children.remove(&entry));
        children.into_iter().flatten().filter_map(|process| view.translate(process))
    };
    let mut found: Vec<_> = children_of(view.own_entry()).collect();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        if enter(process) {
            found.extend(children_of(process.entry));
        }
        next += 1;
    }
    found
}

pub fn live_descendants() -> Vec<Process> {
    descendants(|_| true).into_iter().filter(Process::is_alive).collect()
}

/// Our parent, its parent, and so on. Without `/proc`, only the first is known.
pub fn ancestors() -> impl Iterator<Item = Pid> {
    let beyond_parent = |view: View| {
        let processes = Process::lineage(view.own_entry()?).skip(2);
        Some(processes.map_while(move |process| Some(view.translate(process)?.pid)))
    };
    getppid().into_iter().chain(View::get().and_then(beyond_parent).into_iter().flatten())
}

/// Whether a process descends from us; `None` if it is gone, or `/proc` cannot tell.
pub fn is_descendant(pid: Pid) -> Option<bool> {
    if proc_is_ours() {
        let us = Process::read(getpid().as_raw_pid() as Entry)?;
        // What is older than we are cannot descend from us. A line that breaks off tells nothing.
        let mut line = Process::lineage(pid.as_raw_pid() as Entry);
        let end = line.find(|one| one.pid == us.pid || one.start_ticks < us.start_ticks)?;
        return Some(end.pid == us.pid && pid != us.pid);
    }
    if descendants(|_| true).iter().any(|process| process.pid == pid) {
        return Some(true);
    }
    let is_gone = test_kill_process(pid) == Err(Errno::SRCH);
    (!is_gone && View::get().is_some()).then_some(false)
}
