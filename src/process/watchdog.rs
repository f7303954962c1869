//! The pair of processes that supervises a command.
//!
//! The front process is the one that the caller started. It forks the watchdog, which starts the
//! command. Both are subreapers and share a socket, so whichever is killed, the other sees the
//! socket close and ends what is left.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};
use rustix::net::RecvFlags;
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Signals, Stop, table, tree};
use crate::base::sys::{self, SignalSet};

/// A [`Stop`] crosses the socket as one byte: the signal, with this bit if the terminal sent it,
/// or 0 for a timeout.
const FROM_TERMINAL: u8 = 0x80;

/// The front process's view of the watchdog.
pub struct Watchdog<'a> {
    pid: Pid,
    socket: UnixStream,
    signals: &'a Signals,
    inbox: Vec<u8>,
    has_hung_up: bool,
    cancelled: Option<i32>,
    /// Children that were ours before the watchdog, as after `server & exec rankshim …`.
    strangers: Vec<Pid>,
}

impl<'a> Watchdog<'a> {
    pub fn start(signals: &'a Signals, work: impl FnOnce(&mut Front)) -> io::Result<Self> {
        let strangers =
            if tree::has_children() { table::descendants(|_| true) } else { Vec::new() };
        let strangers = strangers.iter().map(|process| process.pid).collect();
        let (socket, other_end) = UnixStream::pair()?;
        set_child_subreaper(Some(getpid()))?;
        let Some(pid) = sys::fork()? else {
            drop(socket);
            let _ = set_child_subreaper(Some(getpid()));
            // The watchdog writes to the terminal from the background.
            SignalSet::of([libc::SIGTTOU]).block();
            work(&mut Front { socket: other_end, is_gone: false });
            sys::exit(0)
        };
        Ok(Self {
            pid,
            socket,
            signals,
            inbox: Vec::new(),
            has_hung_up: false,
            cancelled: None,
            strangers,
        })
    }

    /// Passes signals on until the watchdog reports. `None` if it was killed first.
    pub fn report<T: DeserializeOwned>(&mut self) -> Option<T> {
        self.relay();
        while !self.inbox.ends_with(b"\n") && !self.has_hung_up {
            self.listen();
        }
        serde_json::from_slice(&self.inbox).ok()
    }

    /// The signal that cancelled the run, even if the command ended before the watchdog heard.
    pub fn cancelled(&self) -> Option<i32> {
        self.cancelled
    }

    /// Waits for the watchdog to finish writing and, unless it `lingers`, to exit.
    pub fn finish(mut self, lingers: bool) -> Option<i32> {
        while !self.has_hung_up {
            self.listen();
        }
        if !lingers {
            let _ = rustix::io::retry_on_intr(|| {
                rustix::process::waitpid(Some(self.pid), WaitOptions::empty())
            });
        }
        if !self.inbox.ends_with(b"\n") {
            tree::kill_children(&self.strangers);
        }
        self.cancelled
    }

    fn listen(&mut self) {
        let mut fds =
            [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(self.signals, PollFlags::IN)];
        super::poll(&mut fds, None);
        if !fds[0].revents().is_empty() {
            let mut chunk = [0; 4096];
            let length = self.socket.read(&mut chunk).unwrap_or(0);
            self.inbox.extend(&chunk[..length]);
            self.has_hung_up = length == 0;
        }
        self.relay();
    }

    fn relay(&mut self) {
        while let Some(stop) = self.signals.take_in_front() {
            let message = match stop {
                Stop::TimeOut => 0,
                Stop::Cancel { signal, from_terminal } => {
                    self.cancelled.get_or_insert(signal);
                    signal as u8 | if from_terminal { FROM_TERMINAL } else { 0 }
                }
            };
            let _ = self.socket.write(&[message]);
        }
    }
}

/// The watchdog's view of the front process.
pub struct Front {
    socket: UnixStream,
    is_gone: bool,
}

impl Front {
    /// The next demand that the front process passed on. Its death is one.
    pub fn hear(&mut self) -> Option<Stop> {
        let mut message = [0];
        match rustix::net::recv(&self.socket, &mut message, RecvFlags::DONTWAIT) {
            _ if self.is_gone => None,
            Ok((1, _)) if message == [0] => Some(Stop::TimeOut),
            Ok((1, _)) => Some(Stop::Cancel {
                signal: (message[0] & !FROM_TERMINAL).into(),
                from_terminal: message[0] & FROM_TERMINAL != 0,
            }),
            Err(rustix::io::Errno::AGAIN) => None,
            _ => {
                self.is_gone = true;
                Some(Stop::Cancel { signal: libc::SIGTERM, from_terminal: false })
            }
        }
    }

    /// If so, there is nothing left to poll for.
    pub fn is_gone(&self) -> bool {
        self.is_gone
    }

    pub fn report(&mut self, outcome: &impl Serialize) {
        let _ = crate::base::console::json_line(&mut self.socket, outcome);
    }

    /// Lets the front process go while the watchdog stays.
    pub fn hang_up(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        self.is_gone = true;
    }
}

impl AsFd for Front {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
