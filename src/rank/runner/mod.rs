//! Starting the rank, and learning how it ended. This runs in whichever process is its parent.

use std::io;

use rustix::event::PollFd;
use rustix::process::{Pid, Signal, WaitOptions};

use super::program::Program;
use crate::base::exit::Exit;
use crate::base::sys::{self, SignalSet, Spawn};
use crate::roster::{Brief, Entry};

/// All that it takes to start the rank.
pub struct Start<'a> {
    pub brief: &'a Brief,
    /// `None` if this host does not share the roster.
    pub entry: Option<&'a Entry>,
    pub program: Program,
    /// The one that the launcher gave the watcher.
    pub mask: SignalSet,
}

pub struct Runner {
    pub pid: Pid,
}

impl Runner {
    /// The rank joins `group`, or stays in ours.
    pub fn start(start: &Start, group: Option<Pid>) -> io::Result<Self> {
        let pid = sys::spawn(&Spawn {
            file: &start.program.file,
            argv: &start.program.argv,
            streams: [None; 3],
            group,
            mask: start.mask,
            // A launcher that kills its child means to kill the rank.
            orphan_signal: Signal::KILL,
        })?;
        Ok(Self { pid })
    }

    /// What to poll for, besides SIGCHLD, before each `step`.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        std::iter::empty()
    }

    /// Reaps our children, and gives the rank's ending once it has ended.
    pub fn step(&mut self) -> Option<Exit> {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if pid == self.pid {
                return Exit::of(status);
            }
        }
        None
    }
}
