//! Holding a rank's GoogleTest at its start, until we have asked whose its connection is.
//!
//! The kernel cannot say that of a connection that has closed, and a short program may be over
//! before we wake. But after it connects, GoogleTest opens the file that `STATUS_FILE` names. Ours
//! is a FIFO, so the program waits there until we open the other end.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::base::env::Env;
use crate::base::sys;
use crate::roster::Entry;

const STATUS_FILE: &str = "GTEST_SHARD_STATUS_FILE";
/// The longest wait of a program that has not connected, as one with a stream of its own has not.
const LONGEST_WAIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub struct Gate {
    fifo: PathBuf,
    /// While the gate is open.
    reader: Option<OwnedFd>,
    timer: OwnedFd,
}

impl Gate {
    /// It is shut at first. Also tells the rank, through our variables.
    pub fn new(entry: &Entry) -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let ticks = Itimerspec { it_interval: LONGEST_WAIT, it_value: LONGEST_WAIT };
        time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &ticks)?;
        let fifo = entry.path("gate");
        rustix::fs::mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR)?;
        // A runner that names a file of its own expects GoogleTest to create it.
        Env::default().get(STATUS_FILE).map(File::create).transpose()?;
        sys::set_variable(STATUS_FILE.as_ref(), fifo.as_ref());
        Ok(Self { fifo, reader: None, timer })
    }

    /// Also call this whenever the gate's descriptor is ready.
    pub fn set(&mut self, is_open: bool) {
        let is_due = rustix::io::read(&self.timer, &mut [0; 8]).is_ok();
        // Opening it for a moment is enough to let through whoever waits.
        if self.reader.is_none() && (is_open || is_due) {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            self.reader = rustix::fs::open(&self.fifo, flags, Mode::empty()).ok();
        }
        self.reader.take_if(|_| !is_open);
    }
}

impl AsFd for Gate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
