//! Our stdout or stderr, as a destination that can never hold up the test or its deadline.
//!
//! The descriptor is shared with others and must stay blocking, so a timer cuts a slow write short.
//! What the reader has not taken waits in a backlog, which moves to disk when it grows.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use tempfile::SpooledTempFile;

use crate::base::sys;

/// A reader that takes a write within this time sets the test's pace, as it would without us.
const PATIENCE: Duration = Duration::from_millis(50);
const BACKLOG_IN_MEMORY: usize = 256 << 10;

#[derive(PartialEq)]
enum State {
    Open,
    /// Everything waits until it is known whether it is to be shown.
    Held,
    Closed,
}

pub struct Outlet<'a> {
    fd: BorrowedFd<'static>,
    may_block: bool,
    state: State,
    backlog: Option<Backlog>,
    spill_folder: Option<&'a Path>,
    /// Why output was lost, if not because the reader left.
    trouble: Option<io::Error>,
    has_complained: bool,
}

struct Backlog {
    bytes: SpooledTempFile,
    sent: u64,
}

impl<'a> Outlet<'a> {
    pub fn new(
        fd: BorrowedFd<'static>,
        is_file: bool,
        held: bool,
        spill_folder: Option<&'a Path>,
    ) -> Self {
        let state = if held { State::Held } else { State::Open };
        Self {
            fd,
            may_block: !is_file,
            state,
            backlog: None,
            spill_folder,
            trouble: None,
            has_complained: false,
        }
    }

    pub fn send(&mut self, mut bytes: &[u8]) {
        if let Some(written) = self.directly(|fd| rustix::io::write(fd, bytes)) {
            bytes = &bytes[self.length_written(written)..];
        }
        if !bytes.is_empty() && self.state != State::Closed {
            self.queue(bytes);
        }
    }

    /// Lets `write` use the descriptor, unless earlier output has yet to be shown.
    pub fn directly<T>(&self, write: impl FnOnce(BorrowedFd) -> T) -> Option<T> {
        (self.state == State::Open && self.backlog.is_none()).then(|| self.with_time_limit(write))
    }

    fn with_time_limit<T>(&self, write: impl FnOnce(BorrowedFd) -> T) -> T {
        if self.may_block {
            sys::interrupt_after(PATIENCE, || write(self.fd))
        } else {
            write(self.fd)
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

    fn queue(&mut self, bytes: &[u8]) {
        let backlog = self.backlog.get_or_insert_with(|| {
            // The log's folder, because /tmp is often memory.
            let folder = self.spill_folder.filter(|folder| folder.exists());
            let folder = folder.map_or_else(std::env::temp_dir, Path::to_owned);
            Backlog { bytes: SpooledTempFile::new_in(BACKLOG_IN_MEMORY, folder), sent: 0 }
        });
        let end = backlog.bytes.seek(SeekFrom::End(0)).unwrap_or(0);
        if let Err(cause) = backlog.bytes.write_all(bytes) {
            let _ = backlog.bytes.set_len(end);
            // With no room to keep it, showing it now is the only way not to lose it.
            self.release();
            while self.catch_up() {}
            if self.backlog.is_some() {
                self.trouble.get_or_insert(cause);
            } else {
                bytes.chunks(BACKLOG_IN_MEMORY).for_each(|piece| self.send(piece));
            }
        }
    }

    /// The descriptor, if there is a backlog to write to it.
    pub fn fd_if_behind(&self) -> Option<BorrowedFd<'static>> {
        (self.state == State::Open && self.backlog.is_some()).then_some(self.fd)
    }

    /// Writes some of the backlog, and says whether the reader took any.
    pub fn catch_up(&mut self) -> bool {
        let Some(mut backlog) = self.backlog.take() else { return false };
        let mut chunk = vec![0; 64 << 10];
        let read = backlog
            .bytes
            .seek(SeekFrom::Start(backlog.sent))
            .and_then(|_| backlog.bytes.read(&mut chunk));
        let length = read.map_err(|cause| self.fail(cause)).unwrap_or(0);
        if length == 0 {
            return false;
        }
        let written =
            self.length_written(self.with_time_limit(|fd| rustix::io::write(fd, &chunk[..length])));
        backlog.sent += written as u64;
        if self.state != State::Closed && (written < length || length == chunk.len()) {
            self.backlog = Some(backlog);
        }
        written > 0
    }

    pub fn is_held(&self) -> bool {
        self.state == State::Held
    }

    /// Shows what was held, and what follows.
    pub fn release(&mut self) {
        if self.is_held() {
            self.state = State::Open;
        }
    }

    /// Forgets what was held, and shows what follows.
    pub fn discard_held(&mut self) {
        if self.is_held() {
            (self.state, self.backlog) = (State::Open, None);
        }
    }

    pub fn close(&mut self) {
        (self.state, self.backlog) = (State::Closed, None);
    }

    /// The first cause of lost output, once.
    pub fn take_trouble(&mut self) -> Option<io::Error> {
        self.trouble.take().filter(|_| !std::mem::replace(&mut self.has_complained, true))
    }

    fn fail(&mut self, cause: io::Error) {
        self.close();
        self.trouble = Some(cause);
    }
}
