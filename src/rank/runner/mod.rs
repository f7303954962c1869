//! Starting the rank, and learning how it ended. This runs in whichever process is its parent.
//!
//! `--rank-logs` and `--crash-stacks` each add a process beside the rank: a relay and a tracer.

mod crash;
mod early_end;
mod frames;
mod gtest_flags;
mod gtest_port;
mod peer;
mod relay;
mod tracer;
mod turn;

use std::borrow::Cow;
use std::io;
use std::os::fd::AsFd;

use rustix::event::PollFd;
use rustix::process::{Pid, Signal, WaitOptions};

use super::program::Program;
use crate::base::exit::Exit;
use crate::base::sys::{self, SignalSet, Spawn};
use crate::roster::{self, Brief, Entry};
use early_end::EarlyEnd;
pub use early_end::is_launchers_way;
use gtest_port::GtestPort;
use relay::Relay;
use tracer::Tracer;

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
    relay: Option<Relay>,
    tracer: Option<Tracer>,
    gtest: Option<GtestPort>,
    early_end: EarlyEnd,
}

impl Runner {
    /// The rank joins `group`, or stays in ours.
    pub fn start(start: &Start, group: Option<Pid>) -> io::Result<Self> {
        let Start { brief, entry, .. } = *start;
        let relay = entry.filter(|_| brief.rank_logs).and_then(|entry| Relay::start(brief, entry));
        let (relay, mut ends) =
            relay.map_or((None, Vec::new()), |(relay, ends)| (Some(relay), ends));
        let tracer = brief.crash_stacks.then(|| Tracer::start(brief, entry, &mut ends)).flatten();
        let (mut argv, mut gtest) = (Cow::from(&start.program.argv), None);
        if let Some((launch, entry)) = brief.gtest.zip(entry) {
            argv.to_mut().extend(gtest_flags::prepare(launch, brief, entry, &start.program.argv)?);
            gtest = Some(GtestPort::open(entry)?);
        }
        let rank = Spawn {
            file: &start.program.file,
            argv: &argv,
            streams: [None, ends.first().map(AsFd::as_fd), ends.last().map(AsFd::as_fd)],
            group,
            mask: start.mask,
            // A launcher that kills its child means to kill the rank.
            orphan_signal: Signal::KILL,
        };
        let pid = sys::spawn_for_debugger(&rank, tracer.as_ref().map(|tracer| tracer.pid));
        // The relay ends with the last of these.
        drop(ends);
        let early_end = EarlyEnd::new(entry.filter(|_| relay.is_some() || tracer.is_some()));
        Ok(Self { pid: pid?, relay, tracer, gtest, early_end })
    }

    /// What to poll for, besides SIGCHLD, before each `step`.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.gtest.iter().flat_map(GtestPort::interests)
    }

    /// Reaps our children, and gives the rank's ending once it has ended.
    pub fn step(&mut self) -> Option<Exit> {
        self.gtest.iter_mut().for_each(GtestPort::serve);
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if pid == self.pid {
                return Exit::of(status).inspect(|status| self.finish(*status));
            }
        }
        None
    }

    /// Does all that must come before the launcher hears of the ending, and perhaps ends the job.
    fn finish(&mut self, status: Exit) {
        let ended_at = roster::now();
        self.gtest.take().into_iter().for_each(GtestPort::close);
        let crashed_at = self.tracer.as_mut().and_then(Tracer::stop);
        self.early_end.note(status, crashed_at.unwrap_or(ended_at));
        drop(self.relay.take());
        if let Some(tracer) = self.tracer.take().filter(|_| !is_launchers_way(status)) {
            tracer.wait_for_other_ranks();
        }
    }
}
