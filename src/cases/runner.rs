//! Seeing one case through on warm ranks, from record to record.

use std::time::Duration;

use super::attempt::Attempt;
use super::launch::{Host, WarmLaunch};
use super::messages::{CaseId, Decision, Evidence, Stream};
use super::parts::Parts;
use super::pool::{Kind, LastCase, Pool};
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
        loop {
            let mut tried = self.attempt(job, case)?;
            let log_path = tried.log.settle();
            if let Some(cause) = tried.log.take_trouble() {
                console::warn(format_args!("the log of {} is cut short: {cause}", case.name()));
            }
            if !case.end_attempt(&tried.ruling, log_path, self.host.signals) {
                return Ok(tried);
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
        let (outcome, mut evidence, kept) = match ran {
            Ok(Tried { ruling, evidence, log, warm }) => {
                (ruling.outcome, evidence, warm.zip(Some(log)))
            }
            Err(unrun) => (unrun, Evidence::default(), None),
        };
        let cancellation = self.host.signals.cancellation();
        let Outcome { verdict, reason, .. } = case.conclude(outcome, cancellation);
        evidence.deciding_report.take_if(|_| cancellation.is_some());
        let log = case.log.as_ref().map(|log| log.to_string_lossy().into());
        if let Some(((kind, launch), log)) = kept {
            self.pool.put(kind, launch, LastCase { case, log });
        }
        Decision { case: id, verdict, reason, log, evidence }
    }

    fn attempt(&mut self, job: &Job, case: &mut Case) -> Result<Tried<'a>, Outcome> {
        let Job { test, plan, .. } = *job;
        // What ranks print as they exit can be judged only if the launch is the case's own.
        let may_share = !job.is_fresh && !plan.watches_output();
        let kind = Some(self.kind(test, plan)).filter(|_| may_share);
        self.pool.release_gpus(kind.as_ref());
        let (mut launch, last) = match kind.as_ref().and_then(|kind| self.pool.take(kind)) {
            Some((launch, last)) => (launch, Some(last)),
            None => {
                (WarmLaunch::start(self.host, test, plan, &case.files, &self.rank_setup)?, None)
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
        let mut transcript =
            Transcript::new(case.files.start_log(&heading), &plan.output, job.echo);
        case.note_started();

        let mut parts = Parts::new(judge, launch.size, job.start_timeout);
        let attempt = Attempt {
            case: job.id,
            launch: &mut launch,
            parts: &mut parts,
            transcript: &mut transcript,
        };
        attempt.run(job.data, may_share);
        if let Some(mut last) = last.filter(|_| !parts.troubles.is_empty()) {
            let details = parts.troubles.join("\n");
            last.log.write_line(&details);
            self.pool.blame(
                &mut last.case,
                Outcome::failed("a fixture failed as it was torn down"),
                &details,
            );
        }

        let (ruling, mut evidence) = parts.conclude(&mut transcript);
        let has_ranks = test.command.launcher.is_external();
        evidence.stdout = transcript.of_ranks(Stream::Stdout, has_ranks);
        evidence.stderr = transcript.of_ranks(Stream::Stderr, has_ranks);
        evidence.launcher_output = transcript.of_launcher();
        let warm = kind.zip(Some(launch).filter(|launch| launch.outcome().is_none()));
        Ok(Tried { ruling, evidence, log: transcript.log, warm })
    }
}
