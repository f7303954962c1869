//! A far rank's keeper: a second process, which outlives the watcher to end what the rank leaves.
//!
//! Hydra ends a rank by killing its whole group, watcher and all, and no watchdog is on that host.
//! So the keeper leaves the group, and as a subreaper it loses no descendant of the rank.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{getpid, set_child_subreaper, setpgid};

use super::runner::{Runner, Start};
use crate::base::channel::Channel;
use crate::base::exit::Exit;
use crate::base::sys;
use crate::process;

/// How the rank ended, or the system's number for why it did not start.
type Word = Result<Exit, i32>;

/// The watcher's view of its keeper.
pub struct Keeper(Channel<Word, ()>);

impl Keeper {
    /// `signals` is the watcher's descriptor, which gives the keeper its own after the fork.
    pub fn start(start: &Start, signals: &OwnedFd) -> io::Result<Self> {
        let (our_end, its_end) = UnixStream::pair()?;
        if sys::fork()?.is_none() {
            drop(our_end);
            keep(start, signals, Channel::new(its_end));
            sys::exit(0)
        }
        Ok(Self(Channel::new(our_end)))
    }

    pub fn ending(&mut self) -> Option<io::Result<Exit>> {
        match self.0.receive() {
            Some(Ok(word)) => Some(word.map_err(io::Error::from_raw_os_error)),
            // The rank dies with its parent.
            _ => self.0.is_closed().then_some(Ok(Exit::Signal(libc::SIGKILL))),
        }
    }
}

impl AsFd for Keeper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn keep(start: &Start, signals: &OwnedFd, mut watcher: Channel<(), Word>) {
    let group = sys::process_group();
    let _ = (set_child_subreaper(Some(getpid())), setpgid(None, None));
    let mut runner = match Runner::start(start, group) {
        Ok(runner) => runner,
        Err(cause) => return watcher.send(&Err(cause.raw_os_error().unwrap_or(libc::EINVAL))),
    };
    while watcher.receive().is_none() && !watcher.is_closed() {
        let mut fds =
            vec![PollFd::new(signals, PollFlags::IN), PollFd::new(&watcher, PollFlags::IN)];
        fds.extend(runner.interests());
        process::poll(&mut fds, None);
        while sys::read_signal(signals.as_fd()).is_some() {}
        if let Some(status) = runner.step() {
            watcher.send(&Ok(status));
        }
    }
    if !start.brief.keep_children {
        process::kill_children(&[]);
    }
}
