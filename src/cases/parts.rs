//! How each rank's part of one attempt ends, and how long the others are worth waiting for.

use std::time::{Duration, Instant};

use super::messages::{Evidence, RankReport, SessionExit, Step};
use super::transcript::{Speaker, Transcript};
use crate::base::exit::Exit;
use crate::base::{duration, text};
use crate::record::Verdict;
use crate::verdict::{Judge, Outcome, Ruling};

/// After one rank fails, how long the others get to report; they may be stuck in a collective.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// The same once every rank has left the test's body.
const TEARDOWN_GRACE: Duration = Duration::from_secs(30);
/// After some ranks skip or xfail, how long the others may work on if there is no timeout.
const OUT_OF_STEP_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Stage {
    #[default]
    Preparing,
    InBody,
    TearingDown,
    Done,
}

#[derive(Clone, Default)]
struct Progress {
    stage: Stage,
    /// The reason of a mark that expects any failure on this rank.
    xfail: Option<String>,
    has_outcome: bool,
    has_failed: bool,
    raised_at: Option<String>,
    /// It is done, and its own process is as it was before.
    ran_in_fork: bool,
    /// `Skipped` or `Xfailed`, if it left the test that way.
    left_early: Option<Verdict>,
    exit: Option<SessionExit>,
}

pub struct Parts<'a> {
    judge: Judge<'a>,
    ranks: Vec<Progress>,
    /// In order of arrival, each with its place among the reports in `evidence`.
    outcomes: Vec<(Outcome, Option<usize>)>,
    pub evidence: Evidence,
    forbids_retry: bool,
    /// What went wrong on the ranks that was an earlier case's doing.
    pub troubles: Vec<String>,
    preparing_since: Instant,
    all_started_at: Option<Instant>,
    failed_at: Option<Instant>,
    left_early_at: Option<Instant>,
    /// The place in `outcomes` of a death that came before any failure.
    first_death: Option<usize>,
    start_timeout: Duration,
}

impl<'a> Parts<'a> {
    /// Starting the ranks and importing the test's file get `start_timeout`, outside the test's own.
    pub fn new(judge: Judge<'a>, start_timeout: Duration) -> Self {
        Self {
            judge,
            ranks: vec![Progress::default(); judge.test.command.ranks.unwrap_or(1)],
            forbids_retry: false,
            outcomes: Vec::new(),
            evidence: Evidence::default(),
            troubles: Vec::new(),
            preparing_since: Instant::now(),
            all_started_at: None,
            failed_at: None,
            left_early_at: None,
            first_death: None,
            start_timeout,
        }
    }

    pub fn note_warm_start(&mut self) {
        self.ranks.iter_mut().for_each(|rank| rank.stage = Stage::InBody);
        self.all_started_at = Some(Instant::now());
    }

    /// When to stop waiting for ranks that are not done.
    pub fn deadline(&self) -> Option<Instant> {
        let timeout = self.judge.plan.timeout();
        let own = match self.all_started_at {
            Some(started) => timeout.map(|limit| started + limit),
            None => {
                (!self.start_timeout.is_zero()).then(|| self.preparing_since + self.start_timeout)
            }
        };
        let out_of_step = self.left_early_at.filter(|_| timeout.is_none() && !self.is_in_step());
        // Ranks that have each failed a subtest go on together.
        let is_left_behind = |rank: &Progress| rank.stage <= Stage::InBody && !rank.has_failed;
        let has_one_left = self.ranks.iter().any(|rank| rank.stage > Stage::InBody);
        let may_be_stuck = self.first_death.is_some()
            || self.ranks.iter().any(is_left_behind)
            || has_one_left && self.ranks.iter().any(|rank| rank.stage <= Stage::InBody);
        let grace = if may_be_stuck { FAILURE_GRACE } else { TEARDOWN_GRACE };
        // A lone rank that has failed keeps nobody waiting.
        let failed_at =
            self.failed_at.filter(|_| self.ranks.len() > 1 || self.first_death.is_some());
        let deadlines =
            [own, out_of_step.map(|at| at + OUT_OF_STEP_PATIENCE), failed_at.map(|at| at + grace)];
        deadlines.into_iter().flatten().min()
    }

    pub fn hear(&mut self, rank: usize, step: Step, transcript: &mut Transcript) {
        match step {
            Step::Preparing => {
                self.ranks[rank].stage = Stage::Preparing;
                (self.preparing_since, self.all_started_at) = (Instant::now(), None);
            }
            Step::Started { xfail } => {
                (self.ranks[rank].stage, self.ranks[rank].xfail) = (Stage::InBody, xfail);
                if self.ranks.iter().all(|rank| rank.stage >= Stage::InBody) {
                    self.all_started_at = Some(Instant::now());
                }
            }
            Step::Report(report) => self.hear_report(rank, report, transcript),
            Step::Warning(data) => drop(self.evidence.warnings.insert(data)),
            Step::Error(cause) => {
                self.add(Outcome::error(format_args!("{} {cause}", self.who(rank))), None)
            }
            Step::Trouble(what) => self.troubles.push(format!("{}: {what}", self.who(rank))),
            Step::Exit(exit) => {
                let reason = format!("{} called pytest.exit: {}", self.who(rank), exit.reason);
                self.add(Outcome::failed(reason), None);
                self.ranks[rank].exit = Some(exit);
            }
            Step::Died(exit) => {
                self.note_end(rank, &format!("died ({exit})"));
                (self.ranks[rank].stage, self.ranks[rank].ran_in_fork) = (Stage::Done, true);
            }
            Step::Stop(stop) => self.evidence.stop = Some(stop),
            Step::Settled(_) => {}
            Step::Done { seconds, in_fork } => {
                (self.ranks[rank].stage, self.ranks[rank].ran_in_fork) = (Stage::Done, in_fork);
                for (longest, own) in self.evidence.seconds.iter_mut().zip(seconds) {
                    *longest = own.max(*longest);
                }
                if !self.ranks[rank].has_outcome && self.failed_at.is_none() {
                    self.add(
                        Outcome::error(format_args!("{} gave no result", self.who(rank))),
                        None,
                    );
                }
            }
        }
        self.note_expected_failure();
    }

    fn hear_report(&mut self, number: usize, report: RankReport, transcript: &mut Transcript) {
        let RankReport { verdict, reason, has_left_body, traceback, raised_at, is_final, data } =
            report;
        self.forbids_retry |= is_final;
        if let Some(traceback) = traceback {
            transcript.add_to_log(Speaker::Rank(number), format!("{traceback}\n").as_bytes());
        }
        let place = data.as_ref().map(|_| self.evidence.reports.len());
        self.evidence.reports.extend(data.map(|data| (number, data)));
        let rank = &mut self.ranks[number];
        if has_left_body {
            rank.stage = Stage::TearingDown;
        }
        let Some(verdict) = verdict else { return };
        rank.has_outcome = true;
        rank.has_failed |= verdict.is_failure();
        rank.raised_at = raised_at;
        if verdict.is_skip() && has_left_body {
            rank.left_early = Some(verdict);
            self.left_early_at.get_or_insert_with(Instant::now);
        }
        self.add(Outcome { verdict, exit: Exit::success_if(!verdict.is_failure()), reason }, place);
    }

    pub fn note_death(&mut self, number: usize) {
        // Its process is gone, and not only a fork of it.
        self.ranks[number].ran_in_fork = false;
        self.note_end(number, "died");
    }

    fn note_end(&mut self, number: usize, how: &str) {
        // Once one rank has failed, the launcher may end the others.
        if self.failed_at.is_some() {
            return;
        }
        let (rank, reason) = (&self.ranks[number], format!("{} {how}", self.who(number)));
        let part = breakdown(Verdict::Crashed, reason, rank.stage, rank.xfail.as_deref());
        self.first_death = Some(self.outcomes.len());
        self.failed_at = Some(Instant::now());
        self.add(part, None);
    }

    pub fn add(&mut self, part: Outcome, report: Option<usize>) {
        if part.is_test_failure() || part.verdict == Verdict::Error {
            self.failed_at.get_or_insert_with(Instant::now);
        }
        self.outcomes.push((part, report));
    }

    /// Where any failure is expected, nothing that the other ranks do can change the verdict.
    fn note_expected_failure(&mut self) {
        if self.has_xfailed() && self.xfail_of_all().is_some() {
            self.failed_at.get_or_insert_with(Instant::now);
        }
    }

    /// Adds an ending that is no one rank's.
    fn add_breakdown(&mut self, verdict: Verdict, reason: String) {
        let stage = if self.all_started_at.is_some() { Stage::InBody } else { Stage::Preparing };
        self.add(breakdown(verdict, reason, stage, self.xfail_of_all()), None);
        self.note_expected_failure();
    }

    /// In place of all that was heard from ranks that did not all come up.
    pub fn note_no_launch(&mut self, cause: &str) {
        self.evidence.could_not_launch = true;
        self.outcomes =
            vec![(Outcome::error(format_args!("the ranks could not be started: {cause}")), None)];
    }

    /// The launch ended in the middle of the case. Its `reason` may tell what a rank died of.
    pub fn note_launch_ended(&mut self, reason: Option<&str>) {
        if !self.has_failed() {
            self.first_death = Some(self.outcomes.len());
            self.add_breakdown(Verdict::Crashed, "the launch ended".into());
        }
        if let Some((death, _)) = self.first_death.map(|place| &mut self.outcomes[place])
            && let (Some(own), Some(reason)) = (&mut death.reason, reason)
            && death.verdict != Verdict::Xfailed
        {
            *own += &format!(" ({reason})");
        }
    }

    pub fn note_overdue(&mut self) {
        self.add_breakdown(Verdict::Timeout, self.overdue());
    }

    /// Why the case was given up when no rank had failed.
    fn overdue(&self) -> String {
        if self.all_started_at.is_none() {
            return self.start_overdue();
        }
        let limit = duration::show(self.judge.plan.timeout().unwrap_or(OUT_OF_STEP_PATIENCE));
        if self.is_in_step() {
            return format!("timed out after {limit}");
        }
        let those = |which: &dyn Fn(&Progress) -> bool| {
            let numbers: Vec<_> =
                (0..self.ranks.len()).filter(|at| which(&self.ranks[*at])).collect();
            text::listed("rank", &numbers)
        };
        let has_skipped = self.ranks.iter().any(|rank| rank.left_early == Some(Verdict::Skipped));
        format!(
            "timed out after {limit}: {} {}, while {} went on waiting or working",
            those(&|rank| rank.left_early.is_some()),
            if has_skipped { "skipped" } else { "xfailed" },
            those(&|rank| rank.stage != Stage::Done),
        )
    }

    pub fn start_overdue(&self) -> String {
        format!("rankshim_start_timeout ran out after {}", duration::show(self.start_timeout))
    }

    pub fn conclude(mut self, transcript: &mut Transcript) -> (Ruling, Evidence) {
        // One rank cannot end the session as a success for the others.
        let is_unanimous = self.ranks.iter().all(|rank| rank.exit.is_some());
        let mut exits = self.ranks.iter().filter_map(|rank| rank.exit.as_ref());
        let exit = exits
            .clone()
            .find(|exit| exit.code != Some(0))
            .or(exits.next().filter(|_| is_unanimous));
        if let Some(exit) = exit {
            let reason = format!("pytest.exit: {}", exit.reason);
            self.outcomes.push((Outcome::new(Verdict::Cancelled, Exit::FAILURE, reason), None));
        }
        self.evidence.exit = exit.cloned();
        self.evidence.is_complete = self.is_complete();
        let (parts, reports): (Vec<_>, Vec<_>) = self.outcomes.into_iter().unzip();
        let mut ruling = self.judge.rule(&parts, transcript.findings());
        ruling.retry &= !self.forbids_retry;
        self.evidence.deciding_report = ruling.part.and_then(|part| reports[part]);
        (ruling, self.evidence)
    }

    pub fn is_complete(&self) -> bool {
        self.ranks.iter().all(|rank| rank.stage == Stage::Done)
    }

    /// Whether all ranks or none left the test early.
    pub fn is_in_step(&self) -> bool {
        self.left_early_at.is_none() || self.ranks.iter().all(|rank| rank.left_early.is_some())
    }

    /// Whether the verdict is a failure, expected or not, whatever the other ranks still do.
    pub fn has_failed(&self) -> bool {
        self.failed_at.is_some()
    }

    /// With no retry or rule that may yet forgive it.
    pub fn has_failed_for_good(&self) -> bool {
        self.has_failed() && !self.judge.may_retry() && self.judge.plan.xfail.is_none()
    }

    pub fn ran_in_forks(&self) -> bool {
        self.ranks.iter().all(|rank| rank.ran_in_fork)
    }

    /// Whether an exception may have left the ranks' own processes in the middle of something.
    pub fn may_have_upset_ranks(&self) -> bool {
        let first = &self.ranks[0].raised_at;
        let is_as_expected = |rank: &Progress| {
            rank.left_early == Some(Verdict::Xfailed) && first.is_some() && rank.raised_at == *first
        };
        let has_all_xfailed_alike = self.ranks.iter().all(is_as_expected)
            && self.outcomes.iter().all(|(part, _)| !part.verdict.is_failure());
        (self.has_failed() || self.has_xfailed()) && !has_all_xfailed_alike && !self.ran_in_forks()
    }

    fn has_xfailed(&self) -> bool {
        self.outcomes.iter().any(|(part, _)| part.verdict == Verdict::Xfailed)
    }

    fn xfail_of_all(&self) -> Option<&str> {
        self.ranks.iter().map(|rank| rank.xfail.as_deref()).reduce(Option::and)?
    }

    fn who(&self, rank: usize) -> String {
        match self.judge.test.command.ranks {
            Some(_) => format!("rank {rank}"),
            None => "the worker".into(),
        }
    }
}

/// An ending that no rank could report, as an `xfail` mark would have it.
fn breakdown(verdict: Verdict, reason: String, stage: Stage, xfail: Option<&str>) -> Outcome {
    match (stage, xfail) {
        (Stage::Preparing, _) => Outcome::error(format_args!("{reason} before the test began")),
        (_, Some(why)) => Outcome::new(Verdict::Xfailed, Exit::FAILURE, why),
        (_, None) => Outcome::new(verdict, Exit::FAILURE, reason),
    }
}
