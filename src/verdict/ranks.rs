//! What the ranks' own endings say of a job, where the launcher's exit code is only hearsay.

use serde::{Deserialize, Serialize};

use super::ending::{Ending, hint};
use super::{Findings, Outcome};
use crate::base::exit::Exit;
use crate::base::{sort, text};
use crate::machine::Machine;
use crate::plan::{Plan, Test};
use crate::record::{FirstFailure, Verdict};
use crate::roster::{End, Life};

/// In microseconds: how soon after a rank's exit the launcher ends the job, if that is its reason.
const LAUNCHER_REACTION: u64 = 5_000_000;
const ON_PURPOSE: &str =
    "; if the test ends its job on purpose, give it the rule watch_ranks = false";

/// What goes into the record.
#[derive(Default, Serialize, Deserialize)]
pub struct RankFindings {
    pub first_failure: Option<FirstFailure>,
    pub heard: Option<usize>,
}

pub struct Ranks<'a> {
    pub lives: &'a [Life],
    pub test: &'a Test,
    pub plan: &'a Plan<'a>,
    pub machine: &'a Machine,
    /// When the launch started, as a roster tells the time.
    pub started_at: u64,
}

/// A rank that ended by itself.
type Own<'a> = (&'a Life, &'a End);

impl<'a> Ranks<'a> {
    /// `by_launcher` is the outcome that `ending` would have had with no watchers.
    pub fn outcome(
        &self,
        ending: &Ending,
        by_launcher: Outcome,
        findings: &Findings,
    ) -> (Outcome, RankFindings) {
        let (outcome, first) = match *ending {
            Ending::NotStarted(_) | Ending::Cancelled(_) => (by_launcher, None),
            Ending::TimedOut { after } => {
                self.timed_out(by_launcher, self.started_at + after.as_micros() as u64)
            }
            Ending::Finished { after, .. } => {
                let ended_at = self.started_at + after.as_micros() as u64;
                match self.failures().split_first() {
                    _ if by_launcher.verdict == Verdict::Timeout => {
                        self.timed_out(by_launcher, ended_at)
                    }
                    Some((first, later)) => (self.failed(*first, later, findings), Some(*first)),
                    None => self.without_failure(by_launcher, ended_at),
                }
            }
        };
        let first_failure = first.map(|(life, end)| life.as_first_failure(end));
        (outcome, RankFindings { first_failure, heard: Some(self.lives.len()) })
    }

    /// Some launchers let the other ranks wait for ever for one that has failed.
    fn timed_out(&self, outcome: Outcome, at: u64) -> (Outcome, Option<Own<'a>>) {
        match self.failures().into_iter().find(|(_, end)| end.at < at) {
            Some(first) => {
                (outcome.with_remark(&format!("before that, {}", self.tell(first))), Some(first))
            }
            None => (outcome, None),
        }
    }

    fn failed(&self, first @ (life, end): Own, later: &[Own], findings: &Findings) -> Outcome {
        let never_ran = || match end.status {
            Exit::Code(code) => self.test.command.never_ran_in(&findings.tail(), code),
            Exit::Signal(_) => None,
        };
        if let Some(cause) = end.not_started.clone().or_else(never_ran) {
            return Outcome::new(Verdict::Error, end.status, format!("{}: {cause}", who(life)));
        }
        let later: Vec<_> = later.iter().map(|(life, _)| *life).collect();
        let also = (!later.is_empty()).then(|| format!("{} failed too", listed(&later)));
        let remarks = [Some(self.tell(first)), also, self.then_ended()];
        let verdict =
            if matches!(end.status, Exit::Signal(_)) { Verdict::Crashed } else { Verdict::Failed };
        Outcome::new(verdict, end.status, text::join(remarks.into_iter().flatten(), "; "))
    }

    /// No rank that we heard from failed by itself.
    fn without_failure(&self, by_launcher: Outcome, ended_at: u64) -> (Outcome, Option<Own<'a>>) {
        let is_recent = |at: u64| ended_at < at.saturating_add(LAUNCHER_REACTION);
        let unheard = self.unheard();
        let is_launchers_failure =
            !matches!(by_launcher.verdict, Verdict::Passed | Verdict::Skipped);
        let cut_short = self.cut_short();

        let skippers: Vec<_> = self.own_endings().filter(|(_, end)| self.is_skip(end)).collect();
        let skip_ended_job =
            self.lives.iter().filter_map(|life| life.skip_passed_on_at).any(is_recent);
        let hides_nothing = (cut_short.is_empty() || skip_ended_job)
            && !(unheard.is_some() && is_launchers_failure);
        if let Some((_, end)) = skippers.first().filter(|_| hides_nothing) {
            let askers: Vec<_> = skippers.iter().map(|(life, _)| *life).collect();
            let reason = format!("asked for by {} of {}", end.status, listed(&askers));
            return (Outcome::new(Verdict::Skipped, end.status, reason), None);
        }
        if cut_short.is_empty() || matches!(by_launcher.verdict, Verdict::Skipped | Verdict::Error)
        {
            let unheard = unheard.filter(|_| by_launcher.verdict != Verdict::Error);
            return (
                unheard.iter().fold(by_launcher, |outcome, remark| outcome.with_remark(remark)),
                None,
            );
        }

        // Both MPIs end the job when a rank leaves without MPI_Finalize, even with code 0.
        let leavers: Vec<_> = self.own_endings().collect();
        let first = match leavers[..] {
            [only @ (_, end)] if end.status == Exit::SUCCESS && is_recent(end.at) => Some(only),
            _ => None,
        };
        let cause = match (first, &by_launcher.reason) {
            (Some(first), _) => {
                format!("{} before the others; the launcher then ended", self.tell(first))
            }
            (None, Some(reason)) => format!("{reason}; the launcher ended"),
            (None, None) => "the launcher exited with code 0, but had ended".into(),
        };
        // `--gtest` cannot do without watchers.
        let advice = if self.test.options.gtest { "" } else { ON_PURPOSE };
        let reason = format!("{cause} {}{advice}", listed(&cut_short));
        match is_launchers_failure {
            true => (Outcome { reason: Some(reason), ..by_launcher }, first),
            false => (Outcome::failed(reason), first),
        }
    }

    fn own_endings(&self) -> impl Iterator<Item = Own<'a>> {
        let ended = self.lives.iter().filter_map(|life| Some((life, life.end.as_ref()?)));
        ended.filter(|(_, end)| !end.by_launcher)
    }

    /// The ranks that failed by themselves, the first to go first.
    fn failures(&self) -> Vec<Own<'a>> {
        let is_failure = |end: &End| end.status != Exit::SUCCESS && !self.is_skip(end);
        let mut failures: Vec<_> = self.own_endings().filter(|(_, end)| is_failure(end)).collect();
        sort::by_key(&mut failures, |(_, end)| end.at);
        failures
    }

    /// The ranks that the launcher ended.
    fn cut_short(&self) -> Vec<&'a Life> {
        self.lives
            .iter()
            .filter(|life| life.end.as_ref().is_none_or(|end| end.by_launcher))
            .collect()
    }

    fn is_skip(&self, end: &End) -> bool {
        let skip = self.plan.settings.skip_on_exit.map(|code| Exit::Code(code.get()));
        Some(end.status) == skip && end.not_started.is_none()
    }

    fn then_ended(&self) -> Option<String> {
        let ended = self.cut_short();
        (!ended.is_empty()).then(|| format!("the launcher then ended {}", listed(&ended)))
    }

    /// A remark on the ranks whose watchers never reported, if there are any.
    fn unheard(&self) -> Option<String> {
        let size = self.lives.iter().filter_map(|life| life.place.size).max();
        let which = match size {
            _ if self.lives.is_empty() => "no rank was heard from".into(),
            Some(size) if size > self.lives.len() => {
                format!("{} of {size} ranks were never heard from", size - self.lives.len())
            }
            _ => return None,
        };
        Some(format!("{which}, so the launcher's exit code stands for them"))
    }

    fn tell(&self, (life, end): Own) -> String {
        let who = who(life);
        match end.status {
            Exit::Code(code) => format!("{who} exited with code {code}"),
            signal if end.out_of_memory => {
                format!("{who} ran out of memory and was killed by {signal}")
            }
            // The hint is about this host.
            signal if self.test.command.remote => format!("{who} was killed by {signal}"),
            signal => format!(
                "{who} was killed by {signal}{}",
                hint(signal, &self.test.command, self.machine)
            ),
        }
    }
}

fn who(life: &Life) -> String {
    let rank = life.place.rank.map_or("a rank".into(), |rank| format!("rank {rank}"));
    format!("{rank} on {}", life.place.host)
}

/// `ranks 0-1,3`, or how many if their numbers are unknown.
fn listed(lives: &[&Life]) -> String {
    match lives.iter().map(|life| life.place.rank).collect::<Option<Vec<_>>>() {
        Some(mut numbers) => {
            numbers.sort_unstable();
            text::excerpt(&text::listed("rank", &numbers), 200)
        }
        None => text::count(lives.len(), "rank"),
    }
}
