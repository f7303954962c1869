//! One attempt at a test, as the watchdog sees it through: one poll loop and no threads.

mod hang;
pub mod output;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use crate::base::{console, duration, sys, text};
use crate::process::table::{self, Process};
use crate::process::{self, Front, Signals, Stop, Tree};
use crate::record::files::Files;
use crate::verdict::{Ending, Judge, Outcome};
use hang::Occasion;
use output::Tee;

/// How long a busy descendant, such as a filter, may go on writing after the test has exited.
const SETTLING: Duration = Duration::from_secs(1);
/// For what a finished test leaves behind, which must not delay its result.
const LEFTOVER_GRACE: Duration = Duration::from_millis(250);
/// Between looks at something that cannot be polled.
const GLANCE: Duration = Duration::from_millis(10);
/// How long before the launcher's own limit the report is written, unless that limit is short.
const REPORT_LEAD: Duration = Duration::from_secs(12);
/// How long a reader may stall once the deadline has passed or the run is cancelled.
const READER_GRACE: Duration = Duration::from_secs(1);
/// How long a slow reader gets in all after a timeout or a cancellation.
const HURRIED_FLUSH: Duration = Duration::from_secs(5);

pub struct Attempt<'a> {
    pub judge: Judge<'a>,
    pub argv: &'a [OsString],
    pub files: &'a Files,
    pub log_heading: &'a str,
    pub variables: &'a [(&'a str, &'a str)],
    pub session_folder: Option<&'a std::path::Path>,
    pub signals: &'a Signals,
    pub may_retry: bool,
    /// The test is a debugger, which gets the terminal itself and no deadline.
    pub is_interactive: bool,
}

/// What the watchdog tells the front process.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    pub retry: bool,
    pub has_log: bool,
    /// The watchdog stays, to log the output of the children that were kept.
    pub lingers: bool,
}

struct Supervisor<'a> {
    attempt: &'a Attempt<'a>,
    front: &'a mut Front,
    tee: Tee<'a>,
    started: Instant,
    deadline: Option<Instant>,
    /// The signal, and whether the terminal sent it.
    cancelled: Option<(i32, bool)>,
    /// Ctrl-C came twice.
    is_impatient: bool,
}

impl Attempt<'_> {
    pub fn supervise(&self, front: &mut Front) {
        let Judge { test, plan, .. } = self.judge;
        let mut run = Supervisor {
            attempt: self,
            front,
            tee: Tee::new(self.files, plan, test.options.quiet || self.may_retry),
            started: Instant::now(),
            deadline: None,
            cancelled: None,
            is_impatient: false,
        };
        run.deadline =
            plan.timeout().filter(|_| !self.is_interactive).map(|limit| run.started + limit);
        let spawned = run.spawn();
        // The disk's work overlaps the test's start; its first output waits in the pipe.
        run.tee.log = self.files.start_log(self.log_heading);
        let (ending, lingers) = match spawned {
            Ok(tree) => run.watch(tree),
            Err(cause) => (Ending::NotStarted(cause), false),
        };
        run.conclude(&ending, lingers);
    }
}

impl Supervisor<'_> {
    fn spawn(&mut self) -> io::Result<Tree> {
        let ours =
            self.attempt.variables.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        for (name, value) in self.attempt.judge.test.env.assignments().chain(ours) {
            sys::set_variable(name, value);
        }
        let pipes = if self.attempt.is_interactive { Vec::new() } else { self.tee.connect()? };
        let streams = [None, pipes.first().map(AsFd::as_fd), pipes.last().map(AsFd::as_fd)];
        Tree::spawn(self.attempt.argv, streams, self.attempt.signals)
    }

    /// Runs until nothing of the test is alive, or until it passes and may keep its children.
    fn watch(&mut self, mut tree: Tree) -> (Ending, bool) {
        let Judge { test, plan, .. } = self.attempt.judge;
        let grace = test.options.kill_after;
        let lead = self.early_report_lead();
        let mut report_at = test
            .command
            .launcher_timeout
            .zip(lead)
            .map(|(limit, lead)| self.started + limit - lead);
        let mut look_again = None;
        let mut ending = None;
        loop {
            let wake = if tree.is_ending() {
                tree.press()
            } else {
                [self.deadline, report_at, look_again.take()].into_iter().flatten().min()
            };
            if !tree.is_empty() {
                self.wait(wake);
                tree.reap();
            }
            let (now, after) = (Instant::now(), self.started.elapsed());
            if let Some((signal, from_terminal)) = self.cancelled {
                let grace = if self.is_impatient { Duration::ZERO } else { grace };
                tree.end(signal, from_terminal, grace);
                ending = Some(Ending::Cancelled(signal));
            } else if tree.is_ending() {
                // The verdict is settled; only the sweep goes on.
            } else if let Some(status) = tree.status() {
                let finished = ending.insert(Ending::Finished { status, after });
                if !tree.is_empty() {
                    if plan.settings.keep_children == Some(true) && self.has_passed(finished) {
                        return (Ending::Finished { status, after }, true);
                    }
                    self.let_settle(&mut tree);
                }
                if !tree.is_empty() {
                    self.name("ending what the test left behind", &table::live_descendants());
                    tree.end(libc::SIGTERM, false, grace.min(LEFTOVER_GRACE));
                }
            } else if let Some(deadline) = self.deadline.filter(|deadline| now >= *deadline) {
                let after = deadline - self.started;
                self.report_hang(
                    &format!("no end after {}", duration::show(after)),
                    Occasion::Timeout,
                );
                ending = Some(Ending::TimedOut { after });
                tree.end(libc::SIGTERM, false, grace);
            } else if report_at.take_if(|report_at| now >= *report_at).is_some() {
                self.report_early(lead.unwrap_or_default());
                // The report's own waiting may have used up the news of an exit or a signal.
                look_again = Some(now);
            }
            if tree.is_empty()
                && let Some(ending) = ending
            {
                self.tee.drain();
                self.name("warning: SIGKILL did not end", &tree.unkillable);
                return (ending, false);
            }
        }
    }

    /// How long before the launcher's own timeout to report, unless ours comes first with its own.
    fn early_report_lead(&self) -> Option<Duration> {
        let Judge { test, plan, .. } = self.attempt.judge;
        let limit = test.command.launcher_timeout.filter(|_| !self.attempt.is_interactive)?;
        plan.timeout().is_none_or(|ours| ours >= limit).then(|| REPORT_LEAD.min(limit / 4))
    }

    fn report_early(&mut self, lead: Duration) {
        // CTest may be about to kill us all, so what is held is shown now or never.
        if !self.attempt.may_retry {
            self.tee.release();
        }
        let heading = format!("{} until the launcher's own timeout", duration::show(lead));
        self.report_hang(&heading, Occasion::Early { lead });
    }

    /// After `exec > >(filter)`, the test's last output is still on its way when it exits.
    fn let_settle(&mut self, tree: &mut Tree) {
        let give_up = Instant::now() + SETTLING;
        let mut idle_looks = 0;
        while idle_looks < 3
            && !tree.is_empty()
            && self.tee.has_writers()
            && Instant::now() < give_up
        {
            let before = self.tee.length();
            self.wait(Some(Instant::now() + GLANCE));
            tree.reap();
            let is_busy = self.tee.length() > before
                || table::live_descendants().iter().any(Process::is_busy);
            idle_looks = if is_busy { 0 } else { idle_looks + 1 };
        }
    }

    fn has_passed(&mut self, ending: &Ending) -> bool {
        self.tee.drain();
        self.attempt.judge.outcome(ending, &self.tee.findings).verdict.is_pass()
    }

    /// One turn of the loop: moves output, and takes note of signals. Returns whether a reader
    /// that was behind has moved on.
    fn wait(&mut self, until: Option<Instant>) -> bool {
        let signals = self.attempt.signals;
        let front = Some(&*self.front).filter(|front| !front.is_gone());
        let mut fds: Vec<_> = self.tee.interests().collect();
        fds.push(PollFd::new(signals, PollFlags::IN));
        fds.extend(front.map(|front| PollFd::new(front, PollFlags::IN)));
        process::poll(&mut fds, until);
        let mut events = fds.iter().map(PollFd::revents).collect::<Vec<_>>().into_iter();
        let moved = self.tee.serve(&mut events);
        if events.any(|event| !event.is_empty()) {
            while let Some(stop) = self.front.hear().or_else(|| signals.take()) {
                match stop {
                    Stop::TimeOut => self.deadline = Some(Instant::now()),
                    Stop::Cancel { signal, from_terminal } => {
                        self.is_impatient |=
                            self.cancelled.is_some() && from_terminal && signal == libc::SIGINT;
                        self.cancelled.get_or_insert((signal, from_terminal));
                    }
                }
            }
        }
        moved
    }

    fn name(&mut self, what: &str, processes: &[Process]) {
        const MOST: usize = 8;
        let named = processes
            .iter()
            .take(MOST)
            .map(|p| format!("{} (pid {})", p.command(), p.pid.as_raw_nonzero()));
        let more = processes.get(MOST).map(|_| format!("{} more", processes.len() - MOST));
        if !processes.is_empty() {
            self.tee.announce(format_args!(
                "rankshim: {what}: {}",
                text::join(named.chain(more), ", ")
            ));
        }
    }

    fn report_hang(&mut self, heading: &str, occasion: Occasion) {
        hang::report(self.attempt.judge.test, heading, occasion, self);
    }

    fn conclude(&mut self, ending: &Ending, lingers: bool) {
        let Attempt { judge, may_retry, session_folder, .. } = self.attempt;
        let outcome = judge.outcome(ending, &self.tee.findings);
        let log = self.tee.settle_log();
        let has_log = log.is_some();
        let retry = *may_retry && outcome.is_test_failure();
        if retry || (judge.test.options.quiet && !outcome.verdict.is_failure()) {
            self.tee.discard_held();
        }
        self.tee.release();
        if retry {
            // No reason here: it may quote the output, which CTest's patterns must not judge.
            self.tee.say(format_args!(
                "rankshim: attempt {}: {}; trying again",
                judge.attempt, outcome.verdict
            ));
        } else if let Some(lines) = outcome.closing_lines(judge.test, log.as_deref()) {
            self.tee.say(lines);
        }
        self.front.report(&Report { outcome, retry, has_log, lingers });
        self.flush(matches!(ending, Ending::Finished { .. }));
        if lingers {
            self.linger();
        }
        if let Some(folder) = session_folder.filter(|_| self.front.is_gone() && !lingers) {
            let _ = std::fs::remove_dir_all(folder);
        }
    }

    /// Waits for a slow reader: as long as it takes if the test `finished`, but not for one that
    /// stalls beyond the deadline, nor for long after a timeout or a cancellation.
    fn flush(&mut self, finished: bool) {
        let (mut last_move, mut hurried_end) = (Instant::now(), None);
        while self.tee.is_behind() {
            let stalled = last_move + READER_GRACE;
            let give_up = if finished && self.cancelled.is_none() {
                self.deadline.map(|deadline| deadline.max(stalled))
            } else {
                Some(
                    stalled.min(*hurried_end.get_or_insert_with(|| Instant::now() + HURRIED_FLUSH)),
                )
            };
            if give_up.is_some_and(|give_up| Instant::now() >= give_up) {
                return console::warn(
                    "the output is cut short, as its reader is not keeping up; see the log",
                );
            }
            if self.wait(give_up) {
                last_move = Instant::now();
            }
        }
    }

    /// Were their pipe closed, the children that were kept would die of their next write.
    fn linger(&mut self) {
        use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
        self.tee.close_outlets();
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
        }
        self.front.hang_up();
        while self.tee.has_writers() && self.cancelled.is_none() {
            self.wait(None);
            while let Ok(Some(_)) = rustix::process::wait(rustix::process::WaitOptions::NOHANG) {}
        }
    }
}

impl hang::Audience for Supervisor<'_> {
    fn announce(&mut self, lines: std::fmt::Arguments) {
        self.tee.announce(lines);
    }

    fn pause(&mut self) -> bool {
        self.wait(Some(Instant::now() + GLANCE));
        self.cancelled.is_none()
    }
}
