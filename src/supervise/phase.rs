//! A launch from its start until nothing of it is alive, as phases with a handler each.

use std::time::{Duration, Instant};

use super::events::{Events, LOOK_EVERY};
use super::hang::{self, Occasion};
use super::launch::Launch;
use super::leftovers::{self, Flow, Settling};
use crate::base::exit::Exit;
use crate::base::{duration, text};
use crate::command::Launcher;
use crate::process::table::{self, Process};
use crate::process::{Cancellation, LEFTOVER_GRACE, Tree};
use crate::roster::{Roster, keepers};
use crate::verdict::{Ending, Judge};

/// How long before the launcher's own limit the report is written, unless that limit is short.
const REPORT_LEAD: Duration = Duration::from_secs(12);
const LEFT_BEHIND: &str = "ending what the test left behind";

enum Phase {
    /// The command is alive.
    Running(Option<EarlyReport>),
    /// The command has exited, but a descendant may still be passing on its output.
    Settling(Ending, Settling),
    /// What is left has been asked to end.
    Sweeping(Ending),
    Over {
        ending: Ending,
        keeps_children: bool,
    },
}

/// A hang report that is due `lead` before the launcher's own timeout.
#[derive(Clone, Copy)]
struct EarlyReport {
    at: Instant,
    lead: Duration,
}

struct Watch<'w, 'a, 'b> {
    tree: Tree,
    started: Instant,
    launch: &'w Launch<'w>,
    /// The roster, if the ranks are far and so have keepers.
    keepers: Option<&'w Roster>,
    events: &'w mut Events<'a, 'b>,
}

/// Runs until nothing of the test is alive, or until it passes and keeps its children.
pub fn watch(launch: &Launch, tree: Tree, started: Instant, events: &mut Events) -> (Ending, bool) {
    let keepers = launch.roster.filter(|roster| roster.has_keepers());
    let mut watch = Watch { launch, tree, started, keepers, events };
    let mut phase = Phase::Running(watch.early_report());
    // Each handler looks at the state before it waits, so no exit or order can be missed.
    loop {
        watch.tree.reap();
        phase = match (phase, watch.events.cancellation) {
            (Phase::Over { ending, keeps_children }, _) => return (ending, keeps_children),
            (Phase::Running(_), Some(cancellation)) => {
                watch.call_roll(cancellation);
                watch.cancelled(cancellation)
            }
            (_, Some(cancellation)) => watch.cancelled(cancellation),
            (Phase::Running(early_report), _) => watch.running(early_report),
            (Phase::Settling(ending, settling), _) => watch.settling(ending, settling),
            (Phase::Sweeping(ending), _) => watch.sweeping(ending),
        };
    }
}

impl Watch<'_, '_, '_> {
    fn running(&mut self, early_report: Option<EarlyReport>) -> Phase {
        if let Some(status) = self.tree.status() {
            return self.exited(status);
        }
        if let Some(deadline) = self.events.deadline.filter(|_| self.events.is_overdue()) {
            return self.timed_out(deadline - self.started);
        }
        if let Some(report) = early_report.filter(|report| Instant::now() >= report.at) {
            self.report_early(report.lead);
            return Phase::Running(None);
        }
        let report_at = early_report.map(|report| report.at);
        self.wait(self.events.deadline.into_iter().chain(report_at).min());
        Phase::Running(early_report)
    }

    /// Waits for anything to happen. Keepers go on hearing from us meanwhile.
    fn wait(&mut self, until: Option<Instant>) {
        let next_beat = self.keepers.map(Roster::beat);
        self.events.wait(until.into_iter().chain(next_beat).min());
    }

    fn exited(&mut self, status: Exit) -> Phase {
        let ending = Ending::Finished { status, after: self.started.elapsed() };
        // Kept children's output is waited for only if it can change the verdict.
        let is_kept_unjudged =
            self.may_keep_children(&ending) && !self.launch.judge.plan.watches_output();
        if self.tree.is_empty() || is_kept_unjudged {
            return self.settled(ending);
        }
        Phase::Settling(ending, Settling::begin())
    }

    fn settling(&mut self, ending: Ending, mut settling: Settling) -> Phase {
        if self.tree.is_empty() || !self.events.tee.has_writers() {
            return self.settled(ending);
        }
        // While our own reader is what holds the output up, the clock stands still.
        if self.events.tee.is_waiting_for_reader() && !self.events.is_overdue() {
            self.wait(self.events.deadline);
            return Phase::Settling(ending, Settling::resume());
        }
        match settling.look(self.events.tee.bytes_read(), self.may_keep_children(&ending)) {
            Flow::Going => {}
            Flow::HeldOpenBy(idlers) => {
                self.name(LEFT_BEHIND, &idlers);
                idlers.iter().for_each(Process::ask_to_end);
            }
            Flow::Stopped => return self.settled(ending),
            Flow::Endless => {
                self.events.tee.show_and_log_line(format_args!(
                    "rankshim: warning: the output had not ended {} after the test; the rest is not judged",
                    duration::show(leftovers::PATIENCE)
                ));
                return self.settled(ending);
            }
        }
        self.wait(Some(settling.next_look));
        Phase::Settling(ending, settling)
    }

    fn settled(&mut self, ending: Ending) -> Phase {
        if self.may_keep_children(&ending) && (!self.tree.is_empty() || self.has_far_leftovers()) {
            self.events.tee.drain();
            let (ruling, _) = self.launch.rule(&ending, self.started, &self.events.tee);
            if ruling.outcome.verdict.is_pass() {
                return Phase::Over { ending, keeps_children: true };
            }
        }
        if !self.tree.is_empty() {
            // Hydra exits without waiting for the ranks that it has killed.
            let mut left = table::live_test_processes();
            left.retain(|process| !process.is_dying);
            self.name(LEFT_BEHIND, &left);
            self.tree.end(libc::SIGTERM, false, self.grace().min(LEFTOVER_GRACE));
        }
        self.sweeping(ending)
    }

    fn timed_out(&mut self, after: Duration) -> Phase {
        let heading = format!("no end after {}", duration::show(after));
        self.report(&heading, Occasion::Timeout);
        self.tree.end(libc::SIGTERM, false, self.grace());
        Phase::Sweeping(Ending::TimedOut { after })
    }

    /// SIGTERM is how Meson and Slurm time a test out, so it may well have hung.
    fn call_roll(&mut self, cancellation: Cancellation) {
        let has_ranks = self.launch.judge.test.command.launcher != Launcher::None;
        // The death of the front process counts as a SIGTERM too.
        let is_sigterm = cancellation.signal == libc::SIGTERM && !self.events.front.is_gone();
        let has_log = self.launch.log_heading.is_some();
        let is_telling = is_sigterm && !cancellation.is_planned;
        if is_telling && has_ranks && has_log && self.tree.status().is_none() {
            self.report("SIGTERM came before the end", Occasion::Cancellation);
        }
    }

    /// A cancellation overtakes any phase. Only the first call signals anything.
    fn cancelled(&mut self, Cancellation { signal, from_terminal, .. }: Cancellation) -> Phase {
        let grace = if self.events.must_kill { Duration::ZERO } else { self.grace() };
        self.tree.end(signal, from_terminal, grace);
        self.sweeping(Ending::Cancelled(signal))
    }

    fn sweeping(&mut self, ending: Ending) -> Phase {
        let next_look = if self.tree.is_empty() { None } else { self.tree.continue_ending() };
        if !self.tree.is_empty() {
            self.wait(next_look);
            return Phase::Sweeping(ending);
        }
        // Only now, since a launcher is left to end its own ranks first.
        self.sweep_far_hosts();
        self.events.tee.drain();
        let unkillable = std::mem::take(&mut self.tree.unkillable);
        self.name("warning: SIGKILL did not end", &unkillable);
        Phase::Over { ending, keeps_children: false }
    }

    fn sweep_far_hosts(&mut self) {
        let Some(roster) = self.keepers else { return };
        let under_slurm = self.launch.judge.test.command.launcher == Launcher::Srun;
        let found = keepers::sweep(roster, under_slurm, || {
            self.wait(Some(Instant::now() + LOOK_EVERY));
            true
        });
        let names =
            found.iter().map(|(host, one)| format!("{} (pid {} on {host})", one.command, one.pid));
        self.list(LEFT_BEHIND, names);
    }

    /// There is none if our own timeout comes first, since that has a report of its own.
    fn early_report(&self) -> Option<EarlyReport> {
        let Judge { test, plan, .. } = self.launch.judge;
        let limit = test.command.launcher_timeout.filter(|_| !self.launch.is_interactive)?;
        let lead = REPORT_LEAD.min(limit / 4);
        let report = EarlyReport { at: self.started + limit - lead, lead };
        plan.timeout().is_none_or(|ours| ours >= limit).then_some(report)
    }

    fn report_early(&mut self, lead: Duration) {
        // CTest may be about to kill us all, so what is held is shown now or never.
        if !self.launch.judge.may_retry() {
            self.events.tee.release();
        }
        let heading = format!("{} until the launcher's own timeout", duration::show(lead));
        self.report(&heading, Occasion::Early { lead });
    }

    fn report(&mut self, heading: &str, occasion: Occasion) {
        let (test, roster) = (self.launch.judge.test, self.launch.roster);
        hang::report(test, roster, heading, occasion, &mut Listener { watch: self, occasion });
    }

    fn has_far_leftovers(&self) -> bool {
        self.keepers.is_some_and(|roster| roster.lives().iter().any(|life| !life.has_keeper_left))
    }

    fn may_keep_children(&self, ending: &Ending) -> bool {
        self.launch.judge.plan.settings.keep_children == Some(true)
            && matches!(ending, Ending::Finished { status: Exit::SUCCESS, .. })
    }

    fn grace(&self) -> Duration {
        self.launch.judge.test.options.kill_after
    }

    fn name(&mut self, what: &str, processes: &[Process]) {
        self.list(what, processes.iter().map(|one| format!("{} (pid {})", one.command(), one.pid)));
    }

    fn list(&mut self, what: &str, names: impl ExactSizeIterator<Item = String>) {
        const MOST_NAMED: usize = 8;
        let count = names.len();
        if count == 0 {
            return;
        }
        let more = (count > MOST_NAMED).then(|| format!("{} more", count - MOST_NAMED));
        let list = text::join(names.take(MOST_NAMED).chain(more), ", ");
        self.events.tee.show_and_log_line(format_args!("rankshim: {what}: {list}"));
    }
}

/// Takes a hang report, and keeps the output moving meanwhile.
struct Listener<'l, 'w, 'a, 'b> {
    watch: &'l mut Watch<'w, 'a, 'b>,
    occasion: Occasion,
}

impl hang::Audience for Listener<'_, '_, '_, '_> {
    fn announce(&mut self, lines: std::fmt::Arguments) {
        self.watch.events.tee.show_and_log_line(lines);
    }

    fn pause(&mut self) -> bool {
        self.watch.wait(Some(Instant::now() + LOOK_EVERY));
        let Watch { events, tree, .. } = &self.watch;
        let is_cancelled = events.cancellation.is_some();
        match self.occasion {
            Occasion::Cancellation => !events.must_kill,
            Occasion::Timeout => !is_cancelled,
            // It is of no more use once the command has exited, or our own time is up.
            Occasion::Early { .. } => {
                !(is_cancelled || tree.has_root_exited() || events.is_overdue())
            }
        }
    }
}
