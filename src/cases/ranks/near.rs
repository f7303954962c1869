//! Ranks on this host: the socket that they call, and the pipes that they write their output to.

use std::io::{self, IoSlice, PipeReader, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Instant, SystemTime};

use rustix::event::{PollFd, PollFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, geteuid};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::base::channel::Channel;
use crate::base::sys;
use crate::cases::messages::{FromRank, Stream, ToRank};
use crate::cases::transcript::{Speaker, Transcript};
use crate::process;

pub struct Door {
    /// An abstract address has no length problem, and leaves nothing behind.
    pub address: String,
    listener: UnixListener,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let address = format!("rankshim-{}-{:x}", std::process::id(), now.as_nanos());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { address, listener })
    }

    pub fn next_caller(&self) -> Option<UnixStream> {
        self.listener.accept().ok().map(|(socket, _)| socket)
    }
}

impl AsFd for Door {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

pub struct NearRank {
    pub channel: Channel<FromRank, ToRank<'static>>,
    pub outputs: [Output; 2],
    /// Those that its launcher bound it to.
    pub cpus: Option<CpuSet>,
    pid: Option<Pid>,
}

impl NearRank {
    /// Anyone can reach an abstract socket, so only this user's processes are taken.
    pub fn welcome(socket: UnixStream) -> io::Result<Self> {
        let (user, pid) = sys::peer(socket.as_fd())?;
        if user != geteuid() {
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
            cpus: pid.and_then(|pid| sched_getaffinity(Some(pid)).ok()),
            pid,
        })
    }

    pub fn signal(&self, signal: i32) {
        // Once it is gone, its process id may be another's.
        if let Some(pid) = self.pid.filter(|_| !self.channel.is_closed()) {
            sys::send_signal(pid, signal);
        }
    }
}

pub struct Output {
    stream: Stream,
    pipe: PipeReader,
    /// No writer is left, so there is nothing to poll for.
    has_ended: bool,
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

/// Waits for anything, takes the output that has come, and says which of `others` are ready.
pub fn poll<const N: usize>(
    others: [BorrowedFd; N],
    mut outputs: Vec<(Speaker, &mut Output)>,
    until: Option<Instant>,
    transcript: &mut Transcript,
) -> [bool; N] {
    outputs.retain(|(_, output)| !output.has_ended);
    let fds = others.into_iter().chain(outputs.iter().map(|(_, output)| output.pipe.as_fd()));
    let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    process::poll(&mut fds, until);
    let events: Vec<_> = fds.iter().map(PollFd::revents).collect();

    for ((speaker, output), event) in outputs.into_iter().zip(&events[N..]) {
        if event.contains(PollFlags::IN) {
            output.take(speaker, transcript);
        } else {
            output.has_ended = !event.is_empty();
        }
    }
    std::array::from_fn(|index| !events[index].is_empty())
}
