//! Signals and the death of our parent, and whether they cancel the run.
//!
//! The front process decides that here and nowhere else. A watchdog only follows its orders.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use libc::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM,
    SIGXFSZ,
};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, getpid, getppid};
use serde::{Deserialize, Serialize};

use super::poll::poll;
use super::table;
use crate::base::sys::{self, Disposition, Sender, SignalSet};

/// How long a signal from a sender that we cannot trace waits for the test to pass.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(1);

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

/// What the front process tells a watchdog.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    Cancel(Cancellation),
    /// The time is up, says a caller that keeps it itself.
    TimeOut,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cancellation {
    pub signal: i32,
    /// If so, the whole process group has had the signal already.
    pub from_terminal: bool,
    /// The front process has no more use for the launch, and goes on with another.
    pub is_planned: bool,
}

impl Cancellation {
    pub fn by(signal: i32) -> Self {
        Self { signal, from_terminal: false, is_planned: false }
    }
}

/// A signal whose sender was gone before we could see whether it was part of the test.
#[derive(Clone, Copy)]
struct Doubt {
    signal: i32,
    sender: Pid,
    until: Instant,
}

/// While this lives, the signals that concern us are blocked and queue up in it.
pub struct Signals {
    fd: OwnedFd,
    pub(super) inherited_mask: SignalSet,
    /// Ctrl-C is meant for the test, which is a debugger.
    pub leave_keyboard_alone: bool,
    /// Our parent's death cancels the run even under `nohup`.
    pub needs_parent: bool,
    is_orphaned: Cell<bool>,
    /// Set while a test runs whose processes share our group, and so reach us with `kill 0`.
    test_shares_group: Cell<bool>,
    /// The test's own process, which we know for ours even once it is gone.
    command: Cell<Option<Pid>>,
    doubt: Cell<Option<Doubt>>,
    cancelled_by: Cell<Option<i32>>,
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
        Ok(Self {
            fd,
            inherited_mask,
            leave_keyboard_alone: false,
            needs_parent: false,
            is_orphaned: Cell::new(false),
            test_shares_group: Cell::new(false),
            command: Cell::new(None),
            doubt: Cell::new(None),
            cancelled_by: Cell::new(None),
        })
    }

    /// The signal that has cancelled the run, among those that have been looked at.
    pub fn cancellation(&self) -> Option<i32> {
        self.cancelled_by.get()
    }

    /// Looks at the pending signals, and gives the next order that follows from them.
    pub fn next_order(&self) -> Option<Order> {
        while let Some((signal, sender)) = self.next_signal() {
            if let Some(order) = self.order_for(signal, sender) {
                return Some(order);
            }
        }
        if let Some(doubt) = self.open_doubt().filter(|doubt| Instant::now() >= doubt.until) {
            self.doubt.set(None);
            return Some(self.cancel(Cancellation::by(doubt.signal)));
        }
        let has_lost_parent =
            FIRST_PARENT.get() != Some(&getppid()) && !self.is_orphaned.replace(true);
        (has_lost_parent && (self.needs_parent || !sys::is_ignored(SIGHUP)))
            .then(|| self.cancel(Cancellation::by(SIGHUP)))
    }

    /// When `next_order` must be called even if no signal comes.
    pub(super) fn next_look(&self) -> Option<Instant> {
        self.open_doubt().map(|doubt| doubt.until)
    }

    /// Sleeps until `deadline`, unless the run is cancelled first: then gives the signal.
    pub fn sleep_until(&self, deadline: Instant) -> Result<(), i32> {
        if self.cancellation().is_none() {
            poll(&mut [PollFd::new(self, PollFlags::IN)], Some(deadline));
        }
        self.check()
    }

    /// Looks at the pending signals while there is no watchdog to give orders to.
    pub fn check(&self) -> Result<(), i32> {
        while self.next_order().is_some() {}
        self.cancellation().map_or(Ok(()), Err)
    }

    /// Ends a catch that may lie within another. A cancellation is raised again, for the outer
    /// catch to find or, if there is none, to end the process as it would have.
    pub fn hand_back(self) {
        if let Some(signal) = self.cancellation() {
            sys::raise(signal);
        }
    }

    /// Call this before a test starts. A launcher puts its ranks in groups of their own.
    pub fn expect_test(&self, has_launcher: bool) {
        self.test_shares_group.set(!has_launcher);
    }

    pub(super) fn note_command(&self, pid: Option<Pid>) {
        self.command.set(pid);
    }

    /// A signal in doubt was the test's own if the test went on to pass.
    pub fn note_test_ended(&self, has_passed: bool) {
        if let Some(doubt) = self.open_doubt().filter(|_| !has_passed) {
            self.cancel(Cancellation::by(doubt.signal));
        }
        self.doubt.set(None);
        self.test_shares_group.set(false);
    }

    pub(super) fn cancel(&self, cancellation: Cancellation) -> Order {
        self.cancelled_by.set(self.cancellation().or(Some(cancellation.signal)));
        Order::Cancel(cancellation)
    }

    /// The next pending signal but SIGCHLD, which is there only to wake us.
    pub(super) fn next_signal(&self) -> Option<(i32, Sender)> {
        std::iter::from_fn(|| sys::read_signal(self.fd.as_fd())).find(|(s, _)| *s != SIGCHLD)
    }

    pub(super) fn order_for(&self, signal: i32, sender: Sender) -> Option<Order> {
        let from_terminal = match (signal, sender) {
            (SIGVTALRM, _) => return Some(Order::TimeOut),
            (SIGHUP, _) if sys::is_ignored(SIGHUP) => return None,
            // A hang-up reaches the session's leader alone, and the others when it exits.
            (SIGHUP, Sender::Kernel) => sys::session() != Some(getpid()),
            // A shell shields its background jobs from the keyboard by ignoring its signals.
            (_, Sender::Kernel) if self.leave_keyboard_alone || sys::is_ignored(signal) => {
                return None;
            }
            (_, Sender::Kernel) => true,
            (_, Sender::Process(Some(sender))) if self.may_be_the_tests(signal, sender) => {
                return None;
            }
            (_, Sender::Process(_)) => false,
        };
        Some(self.cancel(Cancellation { from_terminal, ..Cancellation::by(signal) }))
    }

    /// A script that cleans up with `kill 0` signals us too, and has not been cancelled.
    fn may_be_the_tests(&self, signal: i32, sender: Pid) -> bool {
        match table::is_descendant(sender) {
            Some(is_ours) => is_ours,
            None if self.test_shares_group.get() => {
                let doubt = Doubt { signal, sender, until: Instant::now() + BENEFIT_OF_DOUBT };
                self.doubt.set(self.open_doubt().or(Some(doubt)));
                true
            }
            None => false,
        }
    }

    fn open_doubt(&self) -> Option<Doubt> {
        self.doubt.get().filter(|doubt| Some(doubt.sender) != self.command.get())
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
