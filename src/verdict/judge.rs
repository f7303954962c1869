//! The one place where an attempt at a case gets its verdict, and is retried or not.

use serde::{Deserialize, Serialize};

use super::{Findings, Outcome, as_ctest};
use crate::base::exit::Exit;
use crate::plan::{Plan, Test};
use crate::record::Verdict;

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub test: &'a Test,
    pub plan: &'a Plan<'a>,
    /// From 1.
    pub attempt: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Ruling {
    pub outcome: Outcome,
    pub retry: bool,
    /// The part whose outcome this is, unless a rule or an earlier attempt overruled it.
    pub part: Option<usize>,
}

impl Ruling {
    /// For an attempt that could not be judged.
    pub fn error(cause: impl ToString) -> Self {
        Self { outcome: Outcome::error(cause), retry: false, part: None }
    }
}

impl Judge<'_> {
    pub fn may_retry(&self) -> bool {
        self.attempt <= self.plan.settings.retries.unwrap_or(0)
    }

    /// `parts` are in the order in which they ended.
    pub fn rule(&self, parts: &[Outcome], findings: &Findings) -> Ruling {
        self.rule_with(parts, |gravest| {
            let by_ctest = as_ctest::outcome(self.test, gravest, &findings.whole);
            self.by_output(by_ctest.as_ref().unwrap_or(gravest), findings).or(by_ctest)
        })
    }

    /// For a case that has no output of its own.
    pub fn rule_on_endings(&self, parts: &[Outcome]) -> Ruling {
        self.rule_with(parts, |_| None)
    }

    fn rule_with(
        &self,
        parts: &[Outcome],
        by_output: impl Fn(&Outcome) -> Option<Outcome>,
    ) -> Ruling {
        // Of equals the first counts, since one rank's failure often brings on the others'.
        let gravest = parts.iter().enumerate().rev().max_by_key(|(_, part)| gravity(part.verdict));
        let Some((index, gravest)) = gravest else { return Ruling::error("nothing of it ran") };

        let by_output = by_output(gravest);
        let by_history = self.by_history(by_output.as_ref().unwrap_or(gravest));
        let overruling = by_history.or(by_output);
        let part = overruling.is_none().then_some(index);
        let mut outcome = overruling.unwrap_or_else(|| gravest.clone());

        let skip_code = self.test.options.skip_code;
        if outcome.verdict.is_skip() {
            outcome.exit = Exit::Code(skip_code);
        } else if outcome.verdict == Verdict::Passed && self.attempt > 1 {
            let reason = format!("passed on attempt {}", self.attempt);
            outcome = Outcome::new(Verdict::Flaky, Exit::SUCCESS, reason);
        }
        let retry = self.may_retry() && outcome.is_test_failure();
        Ruling { outcome: outcome.never_as_skip(skip_code), retry, part }
    }

    /// What the output rules make of an outcome, if they change it.
    fn by_output(&self, outcome: &Outcome, findings: &Findings) -> Option<Outcome> {
        use Verdict::{Failed, Passed, Skipped};
        match (outcome.verdict, &findings.failing_line, &findings.skipping_line) {
            (Passed | Skipped | Failed, Some(line), _) => {
                let exit = if outcome.exit == Exit::SUCCESS { Exit::FAILURE } else { outcome.exit };
                Some(Outcome::new(
                    Failed,
                    exit,
                    format!("the output matched fail_on_output: {line}"),
                ))
            }
            (Passed | Skipped, _, Some(line)) => Some(Outcome::skipped(self.test, line)),
            (Passed, ..) => findings.missing(&self.plan.output).map(|pattern| {
                Outcome::failed(format!("no line of the output matched require_output: {pattern}"))
            }),
            _ => None,
        }
    }

    /// What an earlier failure or an `xfail` rule makes of an outcome, if they change it.
    fn by_history(&self, outcome: &Outcome) -> Option<Outcome> {
        match self.plan.xfail {
            _ if outcome.verdict.is_skip() && self.attempt > 1 => {
                Some(Outcome::failed("it failed, and then asked to be skipped"))
            }
            Some(why) if outcome.is_test_failure() => {
                Some(Outcome::new(Verdict::Xfailed, outcome.exit, why))
            }
            Some(why) if outcome.verdict.is_pass() => {
                let reason = format!("passed, but an xfail rule says: {why}");
                Some(Outcome::new(Verdict::Xpassed, Exit::FAILURE, reason))
            }
            _ => None,
        }
    }
}

/// The part with the highest decides the case.
fn gravity(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Passed | Verdict::Flaky => 0,
        // An unexpected pass counts only if every rank ran the case, and none failed as expected.
        Verdict::Xpassed => 1,
        Verdict::Skipped => 2,
        Verdict::Xfailed => 3,
        Verdict::Failed | Verdict::Crashed | Verdict::Timeout => 4,
        Verdict::Error | Verdict::Running | Verdict::Missing | Verdict::Damaged => 5,
        Verdict::Cancelled => 6,
    }
}
