//! Our stdout or stderr, as a destination that can never hold up the watchdog.
//!
//! The descriptor is shared with others and must stay blocking, so a timer cuts a slow write short.
//! What the reader has not taken waits in a backlog.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FileType, Stat, major};
use rustix::io::Errno;
use rustix::termios::isatty;

use super::backlog::Backlog;
use crate::base::sys;

/// A reader that takes a write within this time sets the test's pace, as it would without us.
const PATIENCE: Duration = Duration::from_millis(50);
/// How far the test may get ahead of a reader before it has to wait.
const BACKLOG_LIMIT: u64 = 64 << 20;
/// A person would have to sit through the whole backlog, even after Ctrl-C.
const TERMINAL_BACKLOG_LIMIT: u64 = 64 << 10;
/// Held output has no reader to wait for, so past this it loses its middle.
const HELD_LIMIT_MIB: u64 = 256;

/// What the descriptor leads to.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    File,
    Terminal,
    /// A pipe, a socket or a device.
    Other,
}

impl Kind {
    pub fn of(fd: BorrowedFd, stat: &Stat) -> Self {
        /// The major number of /dev/null, which we spare the question whether it is a terminal.
        const MEMORY_DEVICES: u32 = 1;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Self::File,
            FileType::CharacterDevice if major(stat.st_rdev) != MEMORY_DEVICES && isatty(fd) => {
                Self::Terminal
            }
            _ => Self::Other,
        }
    }
}

#[derive(PartialEq)]
enum State {
    Open,
    /// Everything waits until it is known whether it is to be shown.
    Held,
    Closed,
}

pub struct Outlet<'a> {
    fd: BorrowedFd<'static>,
    kind: Kind,
    state: State,
    backlog: Backlog<'a>,
    /// Why output was lost, if not because the reader left.
    trouble: Option<String>,
}

impl<'a> Outlet<'a> {
    pub fn new(
        fd: BorrowedFd<'static>,
        kind: Kind,
        held: bool,
        spill_folder: Option<&'a Path>,
    ) -> Self {
        let state = if held { State::Held } else { State::Open };
        Self { fd, kind, state, backlog: Backlog::new(spill_folder), trouble: None }
    }

    pub fn terminal(&self) -> Option<BorrowedFd<'static>> {
        (self.kind == Kind::Terminal).then_some(self.fd)
    }

    /// Takes `bytes` even when full, so that our own lines and the test's last ones are not lost.
    pub fn send(&mut self, mut bytes: &[u8]) {
        if let Some(written) = self.directly(|fd| rustix::io::write(fd, bytes)) {
            bytes = &bytes[self.length_written(written)..];
        }
        if bytes.is_empty() || self.state == State::Closed {
            return;
        }
        self.backlog.push(bytes);
        if self.is_held() {
            self.backlog.drop_middle(HELD_LIMIT_MIB << 20);
            // With no room to keep it, showing it now is the only way not to lose it.
            if self.backlog.is_out_of_room() {
                self.release();
            }
        }
    }

    /// Lets `write` use the descriptor, unless earlier output has yet to be shown.
    pub fn directly<T>(&self, write: impl FnOnce(BorrowedFd) -> T) -> Option<T> {
        (self.state == State::Open && self.backlog.is_empty()).then(|| self.with_time_limit(write))
    }

    fn with_time_limit<T>(&self, write: impl FnOnce(BorrowedFd) -> T) -> T {
        match self.kind {
            Kind::File => write(self.fd),
            _ => sys::interrupt_after(PATIENCE, || write(self.fd)),
        }
    }

    fn length_written(&mut self, written: rustix::io::Result<usize>) -> usize {
        match written {
            Ok(length) => return length,
            Err(Errno::INTR | Errno::AGAIN) => {}
            Err(Errno::PIPE | Errno::CONNRESET) => self.close(),
            Err(cause) => self.fail(cause.into()),
        }
        0
    }

    /// The descriptor, if there is a backlog to write to it.
    pub fn fd_if_behind(&self) -> Option<BorrowedFd<'static>> {
        (self.state == State::Open && !self.backlog.is_empty()).then_some(self.fd)
    }

    /// Whether the test must wait until the reader has taken some of the backlog.
    pub fn is_full(&self) -> bool {
        let limit =
            if self.kind == Kind::Terminal { TERMINAL_BACKLOG_LIMIT } else { BACKLOG_LIMIT };
        self.state == State::Open
            && (self.backlog.length() >= limit || self.backlog.is_out_of_room())
    }

    /// Writes some of the backlog, and says whether the reader took any.
    pub fn catch_up(&mut self) -> bool {
        let Ok(bytes) = self.backlog.peek().map_err(|cause| self.fail(cause)) else { return false };
        let written = self.length_written(self.with_time_limit(|fd| rustix::io::write(fd, &bytes)));
        self.backlog.consume(written);
        written > 0
    }

    pub fn is_held(&self) -> bool {
        self.state == State::Held
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Shows what was held, and what follows.
    pub fn release(&mut self) {
        if self.is_held() {
            self.state = State::Open;
            self.trouble = self.backlog.mark_gap().map(|dropped| {
                format!("only {HELD_LIMIT_MIB} MiB can be held, so {dropped} bytes of its middle were dropped")
            });
        }
    }

    /// Forgets what was held, and shows what follows.
    pub fn discard_held(&mut self) {
        if self.is_held() {
            self.state = State::Open;
            self.backlog.clear();
        }
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
        self.backlog.clear();
    }

    pub fn take_trouble(&mut self) -> Option<String> {
        self.trouble.take()
    }

    fn fail(&mut self, cause: io::Error) {
        self.close();
        self.trouble = Some(cause.to_string());
    }
}
