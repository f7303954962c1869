//! The processes around us, from `/proc` as far as it can be trusted.
//!
//! A `Pid` here always has its meaning in our own PID namespace, so it is safe to signal. The name
//! of a process's entry in `/proc` is another number if `/proc` was mounted for another namespace.

mod blind;
mod process;
mod view;

use std::collections::HashMap;
use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, getpid, getppid, test_kill_process};

use process::ProcEntry;
pub use process::Process;
use view::ProcView;
pub use view::{proc_is_ours, proc_shows_our_id, take_warning};

/// What a rank's watcher and its keeper call themselves.
pub const WATCHER_NAME: &std::ffi::CStr = c"rankshim-rank";

/// Our descendants, parents before children. The walk goes below a process only if `enter` agrees.
/// Without `/proc`, only our own children are found.
pub fn descendants(mut enter: impl FnMut(&Process) -> bool) -> Vec<Process> {
    let Some(view) = ProcView::get() else { return blind::children() };
    let mut children: HashMap<ProcEntry, Vec<Process>> = HashMap::new();
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    let entries = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
    for process in entries.filter_map(Process::read) {
        children.entry(process.parent_entry).or_default().push(process);
    }
    let mut children_of = |entry: Option<ProcEntry>| {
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

/// As `live_descendants`, without the ranks' watchers and keepers.
pub fn live_test_processes() -> Vec<Process> {
    let mut processes = live_descendants();
    processes.retain(|process| process.name.as_bytes() != WATCHER_NAME.to_bytes());
    processes
}

pub fn parent() -> Option<Process> {
    let view = ProcView::get()?;
    view.translate(Process::lineage(view.own_entry()?).nth(1)?)
}

/// For any process, even one that `/proc` hides from us, or that nobody has reaped.
pub fn has_ended(pid: Pid) -> bool {
    let is_zombie = || Process::read(pid.as_raw_pid() as ProcEntry).is_some_and(|p| !p.is_alive());
    test_kill_process(pid) == Err(Errno::SRCH) || (proc_is_ours() && is_zombie())
}

/// Our parent, its parent, and so on. Without `/proc`, only the first is known.
pub fn ancestors() -> impl Iterator<Item = Pid> {
    let beyond_parent = |view: ProcView| {
        let processes = Process::lineage(view.own_entry()?).skip(2);
        Some(processes.map_while(move |process| Some(view.translate(process)?.pid)))
    };
    getppid().into_iter().chain(ProcView::get().and_then(beyond_parent).into_iter().flatten())
}

/// Whether a process descends from us; `None` if it is gone, or `/proc` cannot tell.
pub fn is_descendant(pid: Pid) -> Option<bool> {
    if proc_is_ours() {
        let us = Process::read(getpid().as_raw_pid() as ProcEntry)?;
        // What is older than we are cannot descend from us. A line that breaks off tells nothing.
        let mut line = Process::lineage(pid.as_raw_pid() as ProcEntry);
        let end = line.find(|one| one.pid == us.pid || one.start_ticks < us.start_ticks)?;
        return Some(end.pid == us.pid && pid != us.pid);
    }
    if descendants(|_| true).iter().any(|process| process.pid == pid) {
        return Some(true);
    }
    let is_gone = test_kill_process(pid) == Err(Errno::SRCH);
    (!is_gone && ProcView::get().is_some()).then_some(false)
}
