//! `--rank-logs`: a process that copies a rank's output to the launcher and to the rank's log.
//!
//! It has a process group of its own, since Hydra ends a rank by killing its whole group, and the
//! last lines would be lost. It lives for as long as anything can write to it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions, setpgid, waitpid};

use crate::base::channel::Channel;
use crate::base::{console, sys};
use crate::process;
use crate::record::log::Log;
use crate::record::rank_logs;
use crate::roster::{Brief, Entry};
use crate::supervise::output::Tee;

/// How long a rank's ending waits for a launcher that is slow to take its last output.
const FLUSH_PATIENCE: Duration = Duration::from_secs(10);

/// The runner's view of its relay. Dropping it waits until the output so far has been passed on.
pub struct Relay {
    pid: Pid,
    /// We stop sending to ask for that. The relay answers if it has to stay, and else exits.
    channel: Channel<(), ()>,
}

impl Relay {
    /// Also gives what the rank writes to: first its stdout, and last its stderr.
    pub fn start(brief: &Brief, entry: &Entry) -> Option<(Self, Vec<OwnedFd>)> {
        let log = rank_logs::start(&brief.folder, entry.place.rank, brief.max_log)?;
        let warn = |cause: &io::Error| console::warn(format_args!("a rank has no log: {cause}"));
        log.and_then(Self::fork).inspect_err(warn).ok()
    }

    fn fork(log: Log) -> io::Result<(Self, Vec<OwnedFd>)> {
        let mut tee = Tee::without_rules(None, false);
        tee.log = log;
        let ends = tee.connect()?;
        let (our_end, its_end) = UnixStream::pair()?;
        let Some(pid) = sys::fork()? else {
            drop((our_end, ends));
            // Hydra learns of a rank's death when its PMI descriptor closes, and we may outlive it.
            process::close_inherited_descriptors();
            relay(tee, Channel::new(its_end));
            sys::exit(0)
        };
        let _ = setpgid(Some(pid), Some(pid));
        Ok((Self { pid, channel: Channel::new(our_end) }, ends))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.channel.finish_sending();
        let give_up = Instant::now() + FLUSH_PATIENCE;
        while self.channel.receive().is_none() && Instant::now() < give_up {
            if self.channel.is_closed() {
                let _ = waitpid(Some(self.pid), WaitOptions::empty());
                return;
            }
            process::poll(&mut [PollFd::new(&self.channel, PollFlags::IN)], Some(give_up));
        }
    }
}

fn relay(mut tee: Tee, mut runner: Channel<(), ()>) {
    while tee.has_writers() && runner.receive().is_none() && !runner.is_closed() {
        serve(&mut tee, Some(PollFd::new(&runner, PollFlags::IN)), None);
    }
    tee.drain();
    // Only a look after the last read shows that the writers are gone.
    serve(&mut tee, None, Some(Instant::now()));
    while tee.is_behind() {
        serve(&mut tee, None, None);
    }
    tee.settle_log();
    if tee.has_writers() {
        runner.send(&());
    }
    while tee.has_writers() || tee.is_behind() {
        serve(&mut tee, None, None);
    }
}

fn serve(tee: &mut Tee, other: Option<PollFd>, until: Option<Instant>) {
    let mut fds: Vec<_> = tee.interests().collect();
    if let Some(other) = other {
        fds.push(other);
    }
    process::poll(&mut fds, until);
    let results: Vec<_> = fds.iter().map(PollFd::revents).collect();
    tee.serve(&mut results.into_iter());
}
