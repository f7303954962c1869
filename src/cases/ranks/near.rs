//! Our connection to one rank: its messages, and the pipes that it writes its output to.

use std::io::{self, IoSlice, PipeReader, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::net::sockopt::socket_peercred;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, geteuid};

use crate::base::channel::Channel;
use crate::base::sys;
use crate::cases::messages::{FromRank, Stream, ToRank};
use crate::cases::transcript::{Speaker, Transcript};

pub struct Rank {
    pub channel: Channel<FromRank, ToRank>,
    pub outputs: [Output; 2],
    /// What its variables say at first, and its place among the ranks once all are there.
    pub number: usize,
    /// Known once it has said hello.
    pub stack_signal: Option<i32>,
    pid: Pid,
}

impl Rank {
    /// Anyone can reach an abstract socket, so only this user's processes are taken.
    pub fn welcome(socket: UnixStream) -> io::Result<Self> {
        let peer = socket_peercred(&socket)?;
        if peer.uid != geteuid() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let ((stdout, its_stdout), (stderr, its_stderr)) = (io::pipe()?, io::pipe()?);
        let its_ends = [its_stdout.as_fd(), its_stderr.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&its_ends));
        sendmsg(&socket, &[IoSlice::new(b"\n")], &mut attached, SendFlags::empty())?;
        Ok(Self {
            channel: Channel::new(socket),
            outputs: [Output::new(Stream::Stdout, stdout), Output::new(Stream::Stderr, stderr)],
            number: 0,
            stack_signal: None,
            pid: peer.pid,
        })
    }

    pub fn take_output(&self, transcript: &mut Transcript) {
        self.outputs.iter().for_each(|output| output.take(Speaker::Rank(self.number), transcript));
    }

    pub fn ask_for_stack(&self) {
        // Once it is gone, its process id may be another's.
        if let Some(signal) = self.stack_signal.filter(|_| !self.channel.is_closed()) {
            sys::send_signal(self.pid, signal);
        }
    }
}

pub struct Output {
    stream: Stream,
    pub pipe: PipeReader,
    /// No writer is left, so there is nothing to poll for.
    pub has_ended: bool,
}

impl Output {
    pub fn new(stream: Stream, pipe: PipeReader) -> Self {
        Self { stream, pipe, has_ended: false }
    }

    /// Takes what the pipe holds now, and no more: its writer may never stop.
    pub fn take(&self, speaker: Speaker, transcript: &mut Transcript) {
        let mut bytes = vec![0; rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize];
        if !bytes.is_empty() && (&self.pipe).read_exact(&mut bytes).is_ok() {
            transcript.hear(speaker, self.stream, &bytes);
        }
    }
}
