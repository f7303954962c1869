//! A command and all that descends from it.
//!
//! The watchdog is a subreaper, so a descendant cannot get away by changing its group or session
//! or by losing its parent: the tree is empty exactly when the watchdog has no children.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process};

use super::Signals;
use super::table::{self, Process};
use crate::base::exit::Exit;
use crate::base::sys;
use crate::command::Launcher;

/// For what a finished test leaves behind, which must not delay its result.
pub const LEFTOVER_GRACE: Duration = Duration::from_millis(250);
/// How long SIGKILL gets to work. A process stuck in a driver may never die.
pub const KILL_PATIENCE: Duration = Duration::from_secs(3);
/// How often to look for orphans while the tree ends, since we are not told of every adoption.
const ORPHAN_CHECK_PERIOD: Duration = Duration::from_millis(50);

pub struct Tree {
    root: Pid,
    /// The process group that the terminal signals.
    callers_group: Option<Pid>,
    status: Option<Exit>,
    is_empty: bool,
    shutdown: Option<Shutdown>,
    pub unkillable: Vec<Process>,
}

/// The work of ending the tree, once it has begun.
struct Shutdown {
    signal: i32,
    /// Each gets one signal: a second signal makes Open MPI 4 abandon its ranks.
    signalled: HashSet<Pid>,
    kill_at: Instant,
}

impl Tree {
    /// Starts the command in the caller's process group, so that the terminal works as usual. The
    /// watchdog leaves that group, so that it can clean up after a SIGKILL to all of it.
    pub fn spawn(
        argv: &[OsString],
        streams: [Option<BorrowedFd>; 3],
        signals: &Signals,
    ) -> io::Result<Self> {
        // A group whose leader is outside our container has no id here. It cannot be rejoined, and
        // it may be the one that leads the session.
        let callers_group = sys::process_group();
        let may_lead_session = callers_group.is_none() || callers_group == sys::session();
        if !may_lead_session {
            rustix::process::setpgid(None, None)?;
        }
        let root = sys::spawn(&sys::Spawn {
            file: &argv[0],
            orphan_signal: Signal::TERM,
            argv,
            streams,
            group: callers_group,
            mask: signals.inherited_mask,
        })?;
        if may_lead_session {
            leave_session(signals)?;
        }
        Ok(Self {
            root,
            callers_group,
            status: None,
            is_empty: false,
            shutdown: None,
            unkillable: Vec::new(),
        })
    }

    /// The command's own process.
    pub fn root(&self) -> Pid {
        self.root
    }

    /// How the command itself ended, once it has.
    pub fn status(&self) -> Option<Exit> {
        self.status
    }

    /// As `status`, but this looks again, and reaps nothing that another may be waiting for.
    pub fn has_root_exited(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(rustix::process::waitid(WaitId::Pid(self.root), peek), Ok(None))
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn reap(&mut self) {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.root && self.status.is_none() => {
                    self.status = Exit::of(status);
                }
                Ok(Some(_)) => {}
                Ok(None) => return,
                Err(error) => return self.is_empty = error == Errno::CHILD,
            }
        }
    }

    /// Asks every process to end, and gives them `grace`. Only the first call sends anything.
    pub fn end(&mut self, signal: i32, from_terminal: bool, grace: Duration) {
        let kill_at = Instant::now() + grace;
        match &mut self.shutdown {
            Some(shutdown) => shutdown.kill_at = shutdown.kill_at.min(kill_at),
            None => {
                self.shutdown = Some(Shutdown { signal, signalled: HashSet::new(), kill_at });
                self.signal_new(from_terminal);
            }
        }
    }

    /// After [`Self::end`]: signals newly adopted orphans or, once the grace is over, kills
    /// everything. Says when to call again at the latest.
    pub fn continue_ending(&mut self) -> Option<Instant> {
        let (kill_at, now) = (self.shutdown.as_ref()?.kill_at, Instant::now());
        if now < kill_at {
            self.signal_new(false);
        } else {
            self.unkillable = kill_children(&[]);
            self.is_empty = true;
        }
        Some(kill_at.min(now + ORPHAN_CHECK_PERIOD))
    }

    /// Signals each process that has had no signal yet, but not the children of one that has: they
    /// may be doing its clean-up.
    fn signal_new(&mut self, from_terminal: bool) {
        let Some(Shutdown { signal, signalled, .. }) = &mut self.shutdown else { return };
        let processes =
            table::descendants(|p| !signalled.contains(&p.pid) && !passes_signals_on(p));
        for process in processes.iter().filter(|process| signalled.insert(process.pid)) {
            // One SIGINT only makes srun print the state of its tasks.
            let will_obey = !process.ignores(*signal) && process.name != "srun";
            let is_in_callers_group =
                process.group.is_none() || process.group == self.callers_group;
            if !will_obey {
                let _ = kill_process(process.pid, Signal::TERM);
            } else if !(from_terminal && is_in_callers_group) {
                let _ = kill_process(
                    process.pid,
                    Signal::from_named_raw(*signal).unwrap_or(Signal::TERM),
                );
            }
            if process.is_stopped() {
                let _ = kill_process(process.pid, Signal::CONT);
            }
        }
    }
}

fn passes_signals_on(process: &Process) -> bool {
    Launcher::named(process.name.as_bytes()).is_some()
        || ["timeout", "rankshim"].contains(&&*process.name)
}

pub fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::All, peek).is_ok()
}

/// Reaps the children that have ended, however they did.
pub fn reap_children() {
    while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
}

/// Kills and reaps all our descendants but the `spared` and theirs. Returns those that would not die.
pub fn kill_children(spared: &[Pid]) -> Vec<Process> {
    let give_up = Instant::now() + KILL_PATIENCE;
    while has_children() {
        let mut doomed = table::descendants(|process| !spared.contains(&process.pid));
        doomed.retain(|process| !spared.contains(&process.pid));
        if (doomed.is_empty() && !spared.is_empty()) || Instant::now() > give_up {
            return doomed;
        }
        for process in &doomed {
            let _ = kill_process(process.pid, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(1));
        for process in &doomed {
            let _ = rustix::process::waitpid(Some(process.pid), WaitOptions::NOHANG);
        }
    }
    Vec::new()
}

/// With a parent in another group of the same session, the command's exit would count as orphaning
/// the session leader's group. The kernel then hangs up such a group if a process in it is stopped.
fn leave_session(signals: &Signals) -> io::Result<()> {
    rustix::process::setsid()?;
    // What was sent to the group until now has reached the front process too, which decides on it.
    while signals.next_signal().is_some() {}
    // That may have swallowed the news of the command's exit.
    sys::raise(libc::SIGCHLD);
    Ok(())
}
