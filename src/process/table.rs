//! The processes of this machine, from `/proc`.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use rustix::process::{Pid, getpid, getppid};

pub struct Process {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    /// The program's file name, cut to 15 bytes.
    pub name: String,
    state: char,
    threads: u64,
    cpu_ticks: u64,
    ignored_signals: u64,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let field =
            |number: usize| fields.get(number - 3).and_then(|f| f.parse::<u64>().ok()).unwrap_or(0);
        let pid_in = |number| Pid::from_raw(field(number) as i32);
        Some(Self {
            pid,
            parent: pid_in(4),
            group: pid_in(5),
            name: name.into(),
            state: rest.chars().next()?,
            threads: field(20),
            cpu_ticks: field(14) + field(15),
            ignored_signals: field(33),
        })
    }

    /// A process whose first thread has ended shows as a zombie while its others run.
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, 'Z' | 'X') || self.threads > 1
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.state, 'R' | 'D')
    }

    pub fn is_stopped(&self) -> bool {
        self.state == 'T'
    }

    pub fn state(&self) -> &'static str {
        match self.state {
            'R' => "running",
            'D' => "uninterruptible",
            'T' | 't' => "stopped",
            _ => "sleeping",
        }
    }

    pub fn cpu_time(&self) -> Duration {
        Duration::from_millis(self.cpu_ticks * 1000 / rustix::param::clock_ticks_per_second())
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored_signals >> (signal - 1) & 1 == 1
    }

    /// One of its files in `/proc`; empty if we may not read it.
    pub fn file(&self, name: &str) -> Vec<u8> {
        fs::read(format!("/proc/{}/{name}", self.pid.as_raw_nonzero())).unwrap_or_default()
    }

    pub fn command(&self) -> String {
        let words = self.file("cmdline");
        let words = String::from_utf8_lossy(&words).replace('\0', " ");
        crate::base::text::excerpt(if words.is_empty() { &self.name } else { &words }, 160)
    }
}

/// Our descendants, parents before children. The walk goes below a process only if `enter` agrees.
pub fn descendants(mut enter: impl FnMut(&Process) -> bool) -> Vec<Process> {
    let mut children: HashMap<Option<Pid>, Vec<Process>> = HashMap::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    for process in pids.filter_map(Process::read) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&Some(getpid())).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        if enter(process) {
            found.extend(children.remove(&Some(process.pid)).unwrap_or_default());
        }
        next += 1;
    }
    found
}

pub fn live_descendants() -> Vec<Process> {
    descendants(|_| true).into_iter().filter(Process::is_alive).collect()
}

/// Our parent, its parent, and so on.
pub fn ancestors() -> impl Iterator<Item = Pid> {
    std::iter::successors(getppid(), |pid| Process::read(*pid)?.parent)
}

/// Whether a process descends from us; `None` if it is gone, or `/proc` cannot tell.
pub fn is_descendant(pid: Pid) -> Option<bool> {
    let parent = Process::read(pid)?.parent;
    let mut ancestors = std::iter::successors(parent, |pid| Process::read(*pid)?.parent);
    Some(ancestors.any(|ancestor| ancestor == getpid()))
}
