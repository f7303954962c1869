//! From how an attempt ended to its verdict and our exit code.

mod findings;
mod lines;

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::duration;
use crate::base::exit::Exit;
use crate::command::Complaint;
use crate::machine::Machine;
use crate::plan::Plan;
use crate::plan::Test;
use crate::record::Verdict;
pub(crate) use findings::Findings;
pub use lines::Lines;

pub(crate) enum Ending {
    NotStarted(io::Error),
    Finished { status: Exit, after: Duration },
    TimedOut { after: Duration },
    Cancelled(i32),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub verdict: Verdict,
    pub exit: Exit,
    pub reason: Option<String>,
}

impl Outcome {
    pub fn new(verdict: Verdict, exit: Exit, reason: impl Into<String>) -> Self {
        Self { verdict, exit, reason: Some(reason.into()) }
    }

    pub fn error(cause: impl ToString) -> Self {
        Self::new(Verdict::Error, Exit::ERROR, cause.to_string())
    }

    pub fn skipped(test: &Test, reason: String) -> Self {
        Self::new(Verdict::Skipped, Exit::Code(test.options.skip_code), reason)
    }

    pub fn cancelled(signal: i32) -> Self {
        Self::new(
            Verdict::Cancelled,
            Exit::Signal(signal),
            format!("cancelled by {}", Exit::Signal(signal)),
        )
    }

    pub fn not_started(program: &std::ffi::OsStr, cause: &io::Error) -> Self {
        let exit = if cause.kind() == io::ErrorKind::NotFound {
            Exit::NOT_FOUND
        } else {
            Exit::CANNOT_RUN
        };
        // The kernel says "not found" of a script's or binary's missing interpreter too.
        let exists =
            program.as_encoded_bytes().contains(&b'/') && std::path::Path::new(program).is_file();
        let hint =
            if exit == Exit::NOT_FOUND && exists { "; its interpreter is missing" } else { "" };
        Self::new(Verdict::Error, exit, format!("cannot run {}: {cause}{hint}", program.display()))
    }

    /// Whether the test itself went wrong, which a retry may mend and `xfail` excuses.
    pub fn is_test_failure(&self) -> bool {
        matches!(self.verdict, Verdict::Failed | Verdict::Crashed | Verdict::Timeout)
    }

    /// What there is to say of it at the end.
    pub fn closing_lines(&self, test: &Test, log: Option<&std::path::Path>) -> Option<String> {
        let reason = self.reason.as_deref()?;
        Some(match (self.verdict, log) {
            (Verdict::Skipped, _) => format!("Skip: {} ({reason})", test.name()),
            (Verdict::Xfailed, _) => format!("Skip: {} (expected failure: {reason})", test.name()),
            (verdict, Some(log)) if verdict.is_failure() => {
                format!("rankshim: {reason}\nTest failed - see log: {}", log.display())
            }
            _ => format!("rankshim: {reason}"),
        })
    }

    /// Only a skip may exit with the skip code.
    pub fn never_as_skip(mut self, skip_code: u8) -> Self {
        if self.verdict.is_failure() && self.exit == Exit::Code(skip_code) {
            self.exit = if self.exit == Exit::FAILURE { Exit::ERROR } else { Exit::FAILURE };
            let change =
                format!("{skip_code} would read as a skip, so rankshim gives {}", self.exit);
            self.reason = Some(format!("{}; {change}", self.reason.unwrap_or_default()));
        }
        self
    }
}

pub(crate) struct Judge<'a> {
    pub test: &'a Test,
    pub plan: &'a Plan<'a>,
    pub machine: &'a Machine,
    /// From 1.
    pub attempt: u32,
}

impl Judge<'_> {
    pub fn outcome(&self, ending: &Ending, findings: &Findings) -> Outcome {
        let outcome = match ending {
            Ending::NotStarted(cause) => Outcome::not_started(&self.test.command.argv[0], cause),
            Ending::Cancelled(signal) => Outcome::cancelled(*signal),
            Ending::TimedOut { after } => Outcome::new(
                Verdict::Timeout,
                Exit::TIMEOUT,
                format!("timed out after {}", duration::show(*after)),
            ),
            Ending::Finished { status: Exit::Code(code), after } => {
                self.exited(*code, *after, findings)
            }
            Ending::Finished { status, .. } => Outcome::new(
                Verdict::Crashed,
                *status,
                format!("killed by {status}{}", self.hint(*status)),
            ),
        };
        let skip_code = self.test.options.skip_code;
        match self.plan.xfail {
            _ if outcome.verdict == Verdict::Skipped && self.attempt > 1 => Outcome::new(
                Verdict::Failed,
                Exit::FAILURE,
                "it failed, and then asked to be skipped",
            ),
            Some(why) if outcome.is_test_failure() => {
                Outcome::new(Verdict::Xfailed, Exit::Code(skip_code), why)
            }
            Some(why) if outcome.verdict.is_pass() => Outcome::new(
                Verdict::Xpassed,
                Exit::FAILURE,
                format!("passed, but an xfail rule says: {why}"),
            ),
            _ => outcome,
        }
        .never_as_skip(skip_code)
    }

    fn exited(&self, code: u8, after: Duration, findings: &Findings) -> Outcome {
        let (command, status) = (&self.test.command, Exit::Code(code));
        let asks_to_skip = self.plan.settings.skip_on_exit.is_some_and(|skip| skip.get() == code);
        let complaint = match command.launcher_timeout {
            // Hydra sometimes exits 0 after its own timeout.
            Some(limit) if code == 0 && after >= limit => {
                let complaint = command.complaint(&findings.tail(), code);
                complaint.filter(|complaint| matches!(complaint, Complaint::TimedOut))
            }
            _ if code == 0 => None,
            // The message may have drowned in the ranks' last output.
            Some(limit) if after >= limit => Some(Complaint::TimedOut),
            _ => command.complaint(&findings.tail(), code),
        };
        match (complaint, &findings.failing_line, &findings.skipping_line) {
            (Some(Complaint::TimedOut), ..) => Outcome::new(
                Verdict::Timeout,
                Exit::TIMEOUT,
                "timed out at the launcher's own limit",
            ),
            (Some(Complaint::Refused(cause)), ..) => Outcome::new(Verdict::Error, status, cause),
            (_, Some(line), _) => {
                let exit = if code == 0 { Exit::FAILURE } else { status };
                Outcome::new(
                    Verdict::Failed,
                    exit,
                    format!("the output matched fail_on_output: {line}"),
                )
            }
            (.., line) if asks_to_skip => Outcome::skipped(
                self.test,
                line.clone().unwrap_or_else(|| format!("asked for by {status}")),
            ),
            _ if code != 0 => {
                Outcome::new(Verdict::Failed, status, format!("{status}{}", self.hint(status)))
            }
            (.., Some(line)) => Outcome::skipped(self.test, line.clone()),
            _ if let Some(pattern) = findings.missing(&self.plan.output) => Outcome::new(
                Verdict::Failed,
                Exit::FAILURE,
                format!("no line of the output matched require_output: {pattern}"),
            ),
            _ if self.attempt > 1 => {
                Outcome::new(Verdict::Flaky, status, format!("passed on attempt {}", self.attempt))
            }
            _ => Outcome { verdict: Verdict::Passed, exit: status, reason: None },
        }
    }

    /// The signal behind a launcher's exit code, and the usual cause of SIGBUS.
    fn hint(&self, status: Exit) -> String {
        let (signal, hint) = match status {
            Exit::Signal(signal) => (signal, String::new()),
            Exit::Code(code @ 129..=159) if self.test.command.launcher.is_external() => {
                let signal = i32::from(code - 128);
                (signal, format!(", as when a rank dies of {}", Exit::Signal(signal)))
            }
            Exit::Code(_) => return String::new(),
        };
        if signal != libc::SIGBUS {
            return hint;
        }
        let shm = self.machine.shm();
        format!("{hint}; /dev/shm has {} MiB free of {} MiB", shm.free_mib, shm.size_mib)
    }
}
