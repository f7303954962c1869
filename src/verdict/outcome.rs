//! A verdict with its reason and exit code.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::exit::Exit;
use crate::base::text;
use crate::plan::Test;
use crate::record::Verdict;

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub verdict: Verdict,
    pub exit: Exit,
    pub reason: Option<String>,
}

impl Outcome {
    pub const PASSED: Self = Self { verdict: Verdict::Passed, exit: Exit::SUCCESS, reason: None };

    pub fn new(verdict: Verdict, exit: Exit, reason: impl Into<String>) -> Self {
        Self { verdict, exit, reason: Some(reason.into()) }
    }

    pub fn failed(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Failed, Exit::FAILURE, reason)
    }

    pub fn timed_out(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Timeout, Exit::TIMEOUT, reason)
    }

    pub fn error(cause: impl ToString) -> Self {
        Self::new(Verdict::Error, Exit::ERROR, cause.to_string())
    }

    pub fn skipped(test: &Test, reason: impl Into<String>) -> Self {
        Self::new(Verdict::Skipped, Exit::Code(test.options.skip_code), reason)
    }

    pub fn cancelled(signal: i32) -> Self {
        let exit = Exit::Signal(signal);
        Self::new(Verdict::Cancelled, exit, format!("cancelled by {exit}"))
    }

    pub fn not_started(program: &OsStr, cause: &io::Error) -> Self {
        let is_missing = cause.kind() == io::ErrorKind::NotFound;
        // The kernel says "not found" of a script's or binary's missing interpreter too.
        let exists = program.as_encoded_bytes().contains(&b'/') && Path::new(program).is_file();
        let hint = if is_missing && exists { "; its interpreter is missing" } else { "" };
        let exit = if is_missing { Exit::NOT_FOUND } else { Exit::CANNOT_RUN };
        Self::new(Verdict::Error, exit, format!("cannot run {}: {cause}{hint}", program.display()))
    }

    pub fn with_remark(self, remark: &str) -> Self {
        let reason = text::join(self.reason.as_deref().into_iter().chain([remark]), "; ");
        Self { reason: Some(reason), ..self }
    }

    /// Whether the test itself went wrong, which a retry may mend and `xfail` excuses.
    pub fn is_test_failure(&self) -> bool {
        matches!(self.verdict, Verdict::Failed | Verdict::Crashed | Verdict::Timeout)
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

    /// What there is to say of it at the end.
    pub fn closing_lines(&self, test: &Test, log: Option<&Path>) -> Option<String> {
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
}
