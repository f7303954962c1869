//! Finding our children without `/proc`, by asking `waitid` about one id after another.
//!
//! That is enough to end a whole tree: as each process dies, we adopt its children.

use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitIdStatus, getpid, waitid};

use super::process::{Process, UNKNOWN_STATE};

/// The kernel's `PID_MAX_LIMIT`.
const HIGHEST_ID: i32 = 1 << 22;
/// Asking about every id is slow, so a search ends this far past the last child that it found.
/// A child that it misses is found once the nearer ones have gone.
const WIDEST_GAP: usize = 1 << 15;

pub(super) fn children() -> Vec<Process> {
    // Ids are given out in rising order, so a search begins at the last one's first find.
    static FIRST_FOUND: AtomicI32 = AtomicI32::new(0);
    let mut children = Vec::new();
    if peek(WaitId::All).is_err() {
        return children;
    }
    let start =
        Pid::from_raw(FIRST_FOUND.load(Ordering::Relaxed)).unwrap_or_else(getpid).as_raw_pid();
    let mut gap = 0;
    for pid in (start..=HIGHEST_ID).chain(1..start).filter_map(Pid::from_raw) {
        if let Some(child) = child(pid) {
            children.push(child);
            gap = 0;
        } else if !children.is_empty() {
            gap += 1;
        }
        if gap == WIDEST_GAP {
            break;
        }
    }
    if let Some(first) = children.first() {
        FIRST_FOUND.store(first.pid.as_raw_pid(), Ordering::Relaxed);
    }
    children
}

/// Fails unless `who` is a child of ours, and reaps nothing.
fn peek(who: WaitId) -> rustix::io::Result<Option<WaitIdStatus>> {
    use WaitIdOptions as Options;
    waitid(who, Options::EXITED | Options::STOPPED | Options::NOHANG | Options::NOWAIT)
}

fn child(pid: Pid) -> Option<Process> {
    let state = match peek(WaitId::Pid(pid)).ok()? {
        None => UNKNOWN_STATE,
        Some(status) if status.stopped() => 'T',
        Some(_) => 'Z',
    };
    Some(Process {
        pid,
        group: None,
        name: "?".into(),
        entry: None,
        parent_entry: 0,
        state,
        threads: 1,
        cpu_ticks: 0,
        start_ticks: 0,
        ignored_signals: 0,
        is_dying: false,
    })
}
