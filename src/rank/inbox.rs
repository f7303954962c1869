//! How a keeper hears the watchdog's requests, and learns that the job is over if none says so.

use std::io::ErrorKind;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Pid;

use crate::process::table;
use crate::roster::{self, Entry, Request, Requests};

/// A watchdog that has not touched its requests for this long is taken for dead.
const LONGEST_SILENCE: Duration = roster::HEARTBEAT.saturating_mul(5);

#[derive(PartialEq)]
pub enum Job {
    Running,
    Over,
}

pub struct Inbox<'a> {
    pub next_look: Instant,
    period: Duration,
    /// `None` if this host does not share the roster.
    entry: Option<&'a Entry>,
    /// The launcher's process on this host, which started the watcher.
    daemon: Option<Pid>,
    requests_seen: usize,
    /// The time on the file of requests, and when we saw it change. Hosts' clocks may differ.
    heartbeat: (SystemTime, Instant),
}

impl<'a> Inbox<'a> {
    pub fn new(entry: Option<&'a Entry>, daemon: Option<Pid>) -> Self {
        let period = roster::look_period(entry.and_then(Entry::job_size).unwrap_or(1));
        let (now, never) = (Instant::now(), SystemTime::UNIX_EPOCH);
        let next_look = now + period;
        Self { next_look, period, entry, daemon, requests_seen: 0, heartbeat: (never, now) }
    }

    /// The new requests with their numbers, if it is time for a look.
    pub fn look(&mut self, rank_lives: bool) -> (Vec<(usize, Request)>, Job) {
        let (now, mut new) = (Instant::now(), Vec::new());
        if now < self.next_look {
            return (new, Job::Running);
        }
        self.next_look = now + self.period;
        let is_daemon_gone = || self.daemon.is_some_and(table::has_ended);
        let is_over = match self.entry.map(Entry::requests) {
            None => is_daemon_gone(),
            // The test itself may have removed the roster, which must not cost a rank its life.
            Some(Err(cause)) if cause.kind() == ErrorKind::NotFound => {
                !rank_lives || is_daemon_gone()
            }
            Some(requests) => {
                if let Ok(Requests { all, touched }) = requests {
                    new.extend(all.into_iter().enumerate().skip(self.requests_seen));
                    self.requests_seen += new.len();
                    if touched != self.heartbeat.0 {
                        self.heartbeat = (touched, now);
                    }
                }
                // Hydra's daemon goes with its own host's last rank, while the job may go on.
                now > self.heartbeat.1 + LONGEST_SILENCE && is_daemon_gone()
            }
        };
        (new, if is_over { Job::Over } else { Job::Running })
    }
}
