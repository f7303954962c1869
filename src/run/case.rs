//! A case's record and log, from before its plan to its verdict.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::base::text;
use crate::plan::{Plan, Test};
use crate::process::Signals;
use crate::record::files::{Claim, Files};
use crate::record::{FirstFailure, Moment, Record, Verdict};
use crate::verdict::{Judge, Outcome, RankFindings, Ruling};

/// One thing that gets a verdict. It is begun before anything that could hang or be killed, so
/// that an earlier pass is never left standing.
pub struct Case {
    pub files: Files,
    /// The last attempt's, if it has one.
    pub log: Option<PathBuf>,
    record: Record,
    started: Instant,
    /// Whether rankshim's exit is this case's alone, and so belongs in its record.
    owns_exit: bool,
}

/// One of many cases that a run judged from launches of its own, and whose log it shares.
pub struct InnerCase<'a> {
    pub name: &'a str,
    pub outcome: &'a Outcome,
    pub started: SystemTime,
    pub duration: Duration,
    pub attempts: u32,
    pub ignored_skip: Option<&'a str>,
    pub first_failure: Option<FirstFailure>,
    pub details: Option<String>,
}

impl Case {
    /// A case that is all of this run.
    pub fn begin(test: &Test) -> Self {
        let record = Record {
            started: Some(Moment(SystemTime::now())),
            command: text::strings(&test.command.argv),
            ranks: test.ranks(),
            rank: test.rank.map(|rank| rank.rank),
            ..Record::new(test.name().into(), Verdict::Running)
        };
        let mut files = Files::claim(test.claim());
        files.write_record(&record);
        Self { files, log: None, record, started: Instant::now(), owns_exit: true }
    }

    pub fn begin_among_others(test: &Test) -> Self {
        Self { owns_exit: false, ..Self::begin(test) }
    }

    pub fn name(&self) -> &str {
        &self.record.name
    }

    pub fn verdict(&self) -> Verdict {
        self.record.verdict
    }

    pub fn note_backend(&mut self, backend: &str) {
        self.record.backend = Some(backend.into());
    }

    /// Starts the clock again, since the time spent waiting for GPUs is not the test's.
    pub fn note_placed(&mut self, argv: &[OsString], gpus: &[usize]) {
        if self.record.attempts <= 1 {
            (self.started, self.record.started) = (Instant::now(), Some(Moment(SystemTime::now())));
        }
        self.record.command = text::strings(argv);
        self.record.gpus = gpus.into();
    }

    /// Counts one more attempt, and gives its judge.
    pub fn begin_attempt<'a>(&mut self, test: &'a Test, plan: &'a Plan) -> Judge<'a> {
        self.record.attempts += 1;
        self.record.ignored_skip = plan.ignored_skip.map(String::from);
        Judge { test, plan, attempt: self.record.attempts }
    }

    /// The record must know of them before they exist, in case we are killed.
    pub fn expect_rank_logs(&mut self, roster: &Path) {
        self.files.expect_rank_logs(roster);
        self.write_record();
    }

    /// Adds what is known by now to the record, which still says `running`.
    pub fn note_started(&mut self) {
        self.log = Some(self.files.log_path());
        self.write_record();
    }

    pub fn note_ranks(&mut self, ranks: RankFindings, post_mortem: Option<String>) {
        self.record.post_mortem = post_mortem;
        (self.record.first_failure, self.record.ranks_heard) = (ranks.first_failure, ranks.heard);
    }

    /// Takes the attempt's log, and returns whether there is to be another attempt.
    pub fn end_attempt(
        &mut self,
        ruling: &Ruling,
        log: Option<PathBuf>,
        signals: &Signals,
    ) -> bool {
        self.files.restore_record();
        self.files.seal_rank_logs();
        self.log = log;
        let retry = ruling.retry && signals.cancellation().is_none();
        if retry {
            self.write_record();
            self.files.retire_log(true);
            self.files.remove_rank_logs();
            self.log = None;
        }
        retry
    }

    /// Has the next launch add to the log, in place of starting one.
    pub fn continue_log(&mut self) {
        self.files.remove_rank_logs();
        self.write_record();
        self.files.continue_log();
    }

    /// Writes the inner case's record, once and whole. Until then this one says `running`.
    pub fn record_inner(&self, test: &Test, inner: InnerCase) {
        let Record { command, ranks, backend, gpus, rank, log, .. } = &self.record;
        let record = Record {
            reason: inner.outcome.reason.clone(),
            started: Some(Moment(inner.started)),
            duration_s: Some(inner.duration.as_secs_f64()),
            attempts: inner.attempts,
            command: command.clone(),
            ranks: *ranks,
            backend: backend.clone(),
            gpus: gpus.clone(),
            log: log.clone().filter(|_| inner.attempts > 0),
            rank: *rank,
            ignored_skip: inner.ignored_skip.map(String::from),
            first_failure: inner.first_failure,
            post_mortem: inner.details,
            ..Record::new(inner.name.into(), inner.outcome.verdict)
        };
        let claim = Claim { name: inner.name.as_ref(), command_hash: None, ..test.claim() };
        self.files.claim_within(claim).write_record(&record);
    }

    /// Records the verdict. A cancellation overrules any, even a launcher's exit code of 0.
    pub fn conclude(&mut self, outcome: Outcome, cancellation: Option<i32>) -> Outcome {
        let outcome = cancellation.map_or(outcome, Outcome::cancelled);
        let record = &mut self.record;
        if record.verdict == Verdict::Running {
            record.duration_s = Some(self.started.elapsed().as_micros() as f64 / 1e6);
        }
        (record.verdict, record.reason) = (outcome.verdict, outcome.reason.clone());
        if self.owns_exit {
            (record.exit_code, record.signal) = outcome.exit.code_and_signal();
        }
        self.write_record();
        outcome
    }

    /// For a log that was begun after the verdict.
    pub fn note_late_log(&mut self, log: Option<PathBuf>) {
        if self.log.is_none() && log.is_some() {
            self.log = log;
            self.write_record();
        }
    }

    /// Leaves no trace of a case that turned out to be no test.
    pub fn withdraw(self) {
        self.files.remove(self.log.as_deref());
    }

    fn write_record(&mut self) {
        let absolute = |log: &Path| std::path::absolute(log).unwrap_or_else(|_| log.into());
        self.record.log = self.log.as_deref().map(|log| absolute(log).to_string_lossy().into());
        self.files.write_record(&self.record);
    }
}
