//! One stream of the test's output: where it comes from, and where it is shown.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};

use super::outlet::Outlet;
use super::pty::Pty;
use crate::verdict::Lines;

pub enum Source {
    Pipe(PipeReader),
    Pty(Pty),
    /// Not connected yet, or without writers.
    Closed,
}

/// What a stream can wait for.
#[derive(Clone, Copy)]
pub enum Event {
    RoomInOutlet,
    PtySyncDue,
    Output,
}

pub struct Stream<'a> {
    pub source: Source,
    pub outlet: Outlet<'a>,
    pub lines: Lines,
    pub length: usize,
    pub is_heavy: bool,
    pub is_mid_line: bool,
}

impl<'a> Stream<'a> {
    pub fn new(outlet: Outlet<'a>) -> Self {
        let (source, lines) = (Source::Closed, Lines::default());
        Self { source, outlet, lines, length: 0, is_heavy: false, is_mid_line: false }
    }

    /// Opens the source, and returns the end that the test writes to.
    pub fn connect(&mut self) -> io::Result<OwnedFd> {
        if let Some(Ok((pty, writer))) = self.outlet.terminal().map(Pty::open) {
            self.source = Source::Pty(pty);
            return Ok(writer);
        }
        let (reader, writer) = io::pipe()?;
        self.source = Source::Pipe(reader);
        Ok(writer.into())
    }

    pub fn has_writers(&self) -> bool {
        !matches!(self.source, Source::Closed)
    }

    /// What to poll for now. While the outlet is full the source is left unread, so the test waits.
    pub fn interests(&self) -> [Option<(Event, PollFd<'_>)>; 3] {
        let (output, sync_timer) = match &self.source {
            Source::Pipe(pipe) => (Some(pipe.as_fd()), None),
            Source::Pty(pty) => (Some(pty.as_fd()), Some(pty.sync_timer())),
            Source::Closed => (None, None),
        };
        [
            (Event::RoomInOutlet, self.outlet.fd_if_behind(), PollFlags::OUT),
            (Event::PtySyncDue, sync_timer.filter(|_| !self.outlet.is_closed()), PollFlags::IN),
            (Event::Output, output.filter(|_| !self.outlet.is_full()), PollFlags::IN),
        ]
        .map(|(event, fd, flags)| Some((event, PollFd::from_borrowed_fd(fd?, flags))))
    }

    /// Reads some output. It blocks if the source is a pipe that is empty.
    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        let length = match &mut self.source {
            Source::Pipe(pipe) => Some(pipe.read(buffer).unwrap_or(0)),
            Source::Pty(pty) => pty.read(buffer),
            Source::Closed => None,
        };
        if length.is_none() {
            self.source = Source::Closed;
        }
        length.unwrap_or(0)
    }

    pub fn length_in_pipe(&self) -> usize {
        let Source::Pipe(pipe) = &self.source else { return 0 };
        rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize
    }
}
