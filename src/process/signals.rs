//! Signals, and the death of our parent, as a descriptor that can be polled.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::time::Instant;

use libc::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM,
    SIGXFSZ,
};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, getpid, getppid, getsid};

use crate::base::sys::{self, Disposition, SignalSet};

static FIRST_PARENT: OnceLock<Option<Pid>> = OnceLock::new();

pub(super) fn prepare() {
    FIRST_PARENT.get_or_init(getppid);
    // A closed reader or a file size limit must fail the write, not end the process. Nor must
    // the signals that a test sends to its whole group for its own purposes.
    for signal in [SIGPIPE, SIGXFSZ, SIGVTALRM, SIGUSR1, SIGUSR2]
        .into_iter()
        .filter(|signal| !sys::is_ignored(*signal))
    {
        sys::set_disposition(signal, Disposition::Interrupt);
    }
    sys::set_disposition(SIGALRM, Disposition::Interrupt);
    SignalSet::of([SIGALRM]).unblock();
}

/// A demand that the run end.
#[derive(Clone, Copy)]
pub enum Stop {
    /// `from_terminal`: the whole process group has had the signal already.
    Cancel { signal: i32, from_terminal: bool },
    /// SIGVTALRM, from a caller that keeps the time itself.
    TimeOut,
}

/// While this lives, the signals that concern us are blocked and queue up in it.
pub struct Signals {
    fd: OwnedFd,
    pub(super) inherited_mask: SignalSet,
    /// Ctrl-C is meant for the test, which is a debugger.
    pub leave_keyboard_alone: bool,
    orphaned: Cell<bool>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let set = SignalSet::of([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGVTALRM]);
        let fd = set.descriptor()?;
        // Were SIGCHLD left ignored, the kernel would discard the test's exit status.
        sys::set_disposition(SIGCHLD, Disposition::Default);
        let inherited_mask = set.block();
        // This only wakes us, since it also fires when a mere thread of the parent ends.
        rustix::process::set_parent_process_death_signal(Some(Signal::CHILD))?;
        Ok(Self { fd, inherited_mask, leave_keyboard_alone: false, orphaned: Cell::new(false) })
    }

    /// The next pending demand. Once this gives `None`, look for children that have ended.
    pub fn take(&self) -> Option<Stop> {
        loop {
            let (signal, from_kernel) = sys::read_signal(self.fd.as_fd())?;
            let from_terminal = match signal {
                SIGCHLD => continue,
                SIGVTALRM => return Some(Stop::TimeOut),
                SIGHUP if sys::is_ignored(SIGHUP) => continue,
                // A hang-up reaches the session's leader alone, and the others when it exits.
                SIGHUP => from_kernel && getsid(None) != Ok(getpid()),
                // A shell shields its background jobs from the keyboard by ignoring its signals.
                _ if from_kernel && (self.leave_keyboard_alone || sys::is_ignored(signal)) => {
                    continue;
                }
                _ => from_kernel,
            };
            return Some(Stop::Cancel { signal, from_terminal });
        }
    }

    /// As `take`, for the front process, to which its parent's death is a hang-up.
    pub fn take_in_front(&self) -> Option<Stop> {
        self.take().or_else(|| {
            let is_news = FIRST_PARENT.get() != Some(&getppid()) && !self.orphaned.replace(true);
            (is_news && !sys::is_ignored(SIGHUP))
                .then_some(Stop::Cancel { signal: SIGHUP, from_terminal: false })
        })
    }

    /// Sleeps until `deadline`, unless the run is cancelled first: then gives the signal.
    pub fn sleep_until(&self, deadline: Instant) -> Result<(), i32> {
        super::poll(&mut [PollFd::new(self, PollFlags::IN)], Some(deadline));
        match self.take_in_front() {
            Some(Stop::Cancel { signal, .. }) => Err(signal),
            _ => Ok(()),
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.inherited_mask.restore();
    }
}
