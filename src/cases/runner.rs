//! Seeing one case through on warm ranks, from record to record.

use std::time::Duration;

use super::attempt::Attempt;
use super::launch::{Host, Purpose, WarmLaunch, free_port};
use super::messages::{CaseId, Decision, Evidence, Stream, ToRank};
use super::parts::Parts;
use super::pool::{Kind, LastCase, Pool};
use super::session::Starter;
use super::transcript::{Echo, Transcript};
use crate::base::{console, text};
use crate::plan::{Plan, Test};
use crate::record::log::Log;
use crate::run::Case;
use crate::verdict::{Outcome, Ruling};

/// A case that is to be run.
pub struct Job<'a> {
    pub id: CaseId,
    pub test: &'a Test,
    pub plan: &'a Plan<'a>,
    /// Tells the ranks which test it is.
    pub data: &'a str,
    pub starter: Starter,
    pub is_fresh: bool,
    pub start_timeout: Duration,
    pub echo: Option<Echo<'a>>,
}

pub struct Runner<'a> {
    pub host: Host<'a>,
    pub pool: Pool<'a>,
    /// A hash of our variables, and what new ranks are told first.
    pub environment: u64,
    pub rank_setup: String,
}

/// What an attempt leaves behind.
pub struct Tried<'a> {
    ruling: Ruling,
    evidence: Evidence,
    log: Log,
    /// If it is fit for another case.
    warm: Option<(Kind, WarmLaunch<'a>)>,
    retried: Vec<Decision>,
}

impl<'a> Runner<'a> {
    pub fn kind(&self, test: &Test, plan: &Plan) -> Kind {
        Kind::of(test, plan, self.environment)
    }

    /// Gives the last attempt, or the outcome of a case that got no launch.
    pub fn attempt_until_settled(
        &mut self,
        job: &Job,
        case: &mut Case,
    ) -> Result<Tried<'a>, Outcome> {
        let mut retried = Vec::new();
        loop {
            let mut tried = self.attempt(job, case)?;
            let log_path = tried.log.settle();
            if let Some(cause) = tried.log.take_trouble() {
                console::warn(format_args!("the log of {} is cut short: {cause}", case.name()));
            }
            if !case.end_attempt(&tried.ruling, log_path, self.host.signals) {
                return Ok(Tried { retried, ..tried });
            }
            let Tried { ruling, evidence, warm, .. } = tried;
            let Outcome { verdict, reason, .. } = ruling.outcome;
            let (case, log) = (job.id, None);
            retried.push(Decision { case, verdict, reason, log, evidence, retried: Vec::new() });
            if let Some((kind, launch)) = warm {
                self.pool.put(kind, launch, None);
            }
        }
    }

    /// Records the verdict, and keeps the launch for the next case if it is fit for one.
    pub fn conclude(
        &mut self,
        id: CaseId,
        mut case: Case,
        ran: Result<Tried<'a>, Outcome>,
    ) -> Decision {
        let (outcome, mut evidence, kept, retried) = match ran {
            Ok(Tried { ruling, evidence, log, warm, retried }) => {
                (ruling.outcome, evidence, warm.zip(Some(log)), retried)
            }
            Err(unrun) => (unrun, Evidence::default(), None, Vec::new()),
        };
        let cancellation = self.host.signals.cancellation();
        let Outcome { verdict, reason, .. } = case.conclude(outcome, cancellation);
        self.host.failures.update(|count| count + usize::from(verdict.is_failure()));
        evidence.deciding_report.take_if(|_| cancellation.is_some());
        let log = case.log.as_ref().map(|log| log.to_string_lossy().into());
        if let Some(((kind, launch), log)) = kept {
            self.pool.put(kind, launch, Some(LastCase { id, case, log }));
        }
        Decision { case: id, verdict, reason, log, evidence, retried }
    }

    /// As `conclude`, for the collection of a suite, which is no test unless it fails.
    pub fn conclude_collection(
        &mut self,
        id: CaseId,
        case: Case,
        ran: Result<Tried<'a>, Outcome>,
    ) -> Decision {
        match ran {
            Ok(Tried { ruling, evidence, warm, retried, .. })
                if ruling.outcome.verdict.is_pass() =>
            {
                case.withdraw();
                if let Some((kind, mut launch)) = warm {
                    launch.cases_run = 0;
                    self.pool.put(kind, launch, None);
                }
                let Outcome { verdict, reason, .. } = ruling.outcome;
                Decision { case: id, verdict, reason, log: None, evidence, retried }
            }
            _ => self.conclude(id, case, ran),
        }
    }

    fn attempt(&mut self, job: &Job, case: &mut Case) -> Result<Tried<'a>, Outcome> {
        let Job { test, plan, starter, data, .. } = *job;
        // What ranks print as they exit can be judged only if the launch is the case's own.
        let may_share = !job.is_fresh && !plan.watches_output();
        let kind = Some(self.kind(test, plan)).filter(|_| may_share);
        self.pool.release_gpus(kind.as_ref());
        let (mut launch, mut last) = match kind.as_ref().and_then(|kind| self.pool.take(kind)) {
            Some(warm) => warm,
            None => {
                let purpose = Purpose { test, plan, starter, setup_data: &self.rank_setup };
                (WarmLaunch::start(self.host, purpose, case)?, None)
            }
        };

        let judge = case.begin_attempt(test, plan);
        case.note_placed(&test.command.argv, &launch.placement.gpus);
        let heading = format!(
            "# {} -m pytest {}\n{}",
            text::shell_line(&test.command.argv),
            text::shell_word(&test.name),
            launch.placement.log_lines()
        );
        let mut log = case.files.defer_log(heading);
        // What the record says already is enough for one more case on the same ranks.
        if last.is_none() {
            log.insist();
            case.note_started();
        }
        let mut transcript = Transcript::new(log, &plan.output, job.echo);

        let mut parts = Parts::new(judge, job.start_timeout);
        parts.evidence.earlier_cases = launch.cases_run;
        let attempt = Attempt {
            case: job.id,
            launch: &mut launch,
            parts: &mut parts,
            transcript: &mut transcript,
        };
        let port = starter.port_variable().and_then(|_| free_port());
        attempt.run(&ToRank::Run { case: job.id, attempt: judge.attempt, port, data }, may_share);
        if let Some(mut last) = last.take_if(|_| !parts.troubles.is_empty()) {
            let details = parts.troubles.join("\n");
            last.log.write_line(&details);
            let failure = Outcome::failed("a fixture failed as it was torn down");
            self.pool.blame(Some(last), failure, &details);
        }
        drop(last.map(LastCase::into_case));

        let (ruling, mut evidence) = parts.conclude(&mut transcript);
        let has_ranks = starter != Starter::Nothing;
        evidence.stdout = transcript.of_ranks(Stream::Stdout, has_ranks);
        evidence.stderr = transcript.of_ranks(Stream::Stderr, has_ranks);
        evidence.launcher_output = transcript.of_launcher();
        let mut log = transcript.into_log();
        if ruling.outcome.verdict.is_failure() {
            log.insist();
        }
        launch.has_failed_case = false;
        let warm = kind.zip(Some(launch).filter(|launch| launch.outcome().is_none()));
        Ok(Tried { ruling, evidence, log, warm, retried: Vec::new() })
    }
}
