//! The verdicts of a program's cases over all its launches, and which are still to be run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant, SystemTime};

use super::trial::{SET_UP_FAILED, Trial};
use crate::base::{console, text};
use crate::plan::{CaseRules, Plan, Test};
use crate::record::Verdict;
use crate::run::{Case, InnerCase};
use crate::verdict::{Judge, Outcome};

const MOST_NAMED: usize = 20;
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// A case that has run, and is to run again.
#[derive(Default)]
struct Unsettled {
    failures: u32,
    /// What a rank said when it may have failed.
    doubt: Option<String>,
    must_run_alone: bool,
}

pub struct Ledger<'a> {
    test: &'a Test,
    /// The run's own, whose log the cases share.
    pub run: &'a mut Case,
    rules: CaseRules<'a>,
    /// `NAME/`
    prefix: String,
    pub timeout_outside_cases: Option<Duration>,
    verdicts: HashMap<Box<str>, Verdict>,
    unsettled: BTreeMap<String, Unsettled>,
    /// How often a case has come closer to its verdict without getting it.
    steps: usize,
    /// The case of the launch under way, if it is to run only one.
    pub solo: Option<String>,
    /// The next case is to run alone, since it may be the one that ended the last launch.
    suspects_next: bool,
    pub troubles: Vec<Outcome>,
    /// The end of a launch for which no case has taken the blame yet.
    pub unexplained: Option<Outcome>,
    /// Their set-up or tear-down ended a launch.
    pub broken_suites: BTreeSet<String>,
    /// What the last launch showed of its ranks, for the case that broke down in it.
    pub post_mortem: Option<String>,
    pub has_xfail: bool,
    failures: Vec<String>,
    progress_due: Option<Instant>,
}

impl<'a> Ledger<'a> {
    pub fn new(test: &'a Test, run: &'a mut Case, rules: CaseRules<'a>, plan: &Plan) -> Self {
        // Otherwise the program's own output shows its progress.
        let shows_progress = test.options.quiet && io::stderr().is_terminal();
        Self {
            test,
            run,
            rules,
            prefix: prefix(test),
            timeout_outside_cases: plan.timeout(),
            verdicts: HashMap::new(),
            unsettled: BTreeMap::new(),
            steps: 0,
            solo: None,
            suspects_next: false,
            troubles: Vec::new(),
            unexplained: None,
            broken_suites: BTreeSet::new(),
            post_mortem: None,
            has_xfail: false,
            failures: Vec::new(),
            progress_due: shows_progress.then(Instant::now),
        }
    }

    /// A rule that cannot be applied fails the run.
    fn plan(&mut self, case: &str) -> Plan<'a> {
        Plan::for_case(&self.rules, &format!("{}{case}", self.prefix)).unwrap_or_else(|cause| {
            self.troubles.extend(self.troubles.is_empty().then(|| Outcome::error(cause)));
            Plan::default()
        })
    }

    pub fn timeout_of(&mut self, case: &str) -> Option<Duration> {
        self.plan(case).timeout()
    }

    /// Judges a trial, or notes that its case must run again.
    pub fn take(&mut self, trial: Trial) {
        let plan = self.plan(&trial.name);
        let mut case = self.unsettled.remove(&trial.name).unwrap_or_default();
        if trial.is_in_doubt() && self.solo.is_none() && !case.must_run_alone {
            self.steps += 1;
            // Skips that share a suite with no failure explain each other, so try them together.
            case.must_run_alone = case.doubt.is_some() || !trial.ended_alike();
            case.doubt = trial.doubt();
            self.unsettled.insert(trial.name, case);
            return;
        }
        let mut parts = trial.outcomes(|reason| Outcome::skipped(self.test, reason));
        if let Some(doubt) =
            case.doubt.take().filter(|_| parts.iter().all(|it| it.verdict.is_pass()))
        {
            parts.push(Outcome::failed(doubt).with_remark("it passed when it was run again"));
        }
        let attempts = case.failures + 1;
        let judge = Judge { test: self.test, plan: &plan, attempt: attempts };
        let ruling = judge.rule_on_endings(&parts);
        if ruling.retry {
            self.steps += 1;
            self.unsettled.insert(trial.name, Unsettled { failures: attempts, ..case });
            return;
        }
        let went_wrong = ruling.outcome.verdict.is_failure();
        let post_mortem = self.post_mortem.take_if(|_| trial.breakdown.is_some());
        let details: String = trial.details().into_iter().chain(post_mortem).collect();
        self.has_xfail |= plan.xfail.is_some();
        self.conclude(InnerCase {
            name: &trial.name,
            outcome: &ruling.outcome,
            started: trial.started,
            duration: trial.took,
            attempts,
            ignored_skip: plan.ignored_skip,
            first_failure: trial.first_failure().filter(|_| went_wrong),
            details: Some(details).filter(|text| went_wrong && !text.is_empty()),
        });
    }

    fn conclude(&mut self, case: InnerCase) {
        let (verdict, earlier) = (case.outcome.verdict, self.verdicts.get(case.name));
        // Under `--gtest_repeat` a failure stands.
        if earlier.is_some_and(|earlier| earlier.is_failure()) {
            return;
        }
        self.verdicts.insert(case.name.into(), verdict);
        if verdict.is_failure() && self.failures.len() < MOST_NAMED {
            let reason = case.outcome.reason.as_deref().unwrap_or_default();
            self.failures.push(format!("  {verdict:8}{}: {reason}", case.name));
        }
        let name = format!("{}{}", self.prefix, case.name);
        self.run.record_inner(self.test, InnerCase { name: &name, ..case });
        if self.progress_due.is_some_and(|due| Instant::now() >= due) {
            console::show_progress(&self.tally());
            self.progress_due = Some(Instant::now() + PROGRESS_EVERY);
        }
    }

    fn conclude_unrun(&mut self, name: &str, outcome: &Outcome) {
        self.unsettled.remove(name);
        self.conclude(InnerCase {
            name,
            outcome,
            started: SystemTime::now(),
            duration: Duration::ZERO,
            attempts: 0,
            ignored_skip: None,
            first_failure: None,
            details: None,
        });
    }

    pub fn skip(&mut self, names: &[String], reason: &str) {
        let skipped = Outcome::skipped(self.test, reason);
        names.iter().for_each(|name| self.conclude_unrun(name, &skipped));
    }

    pub fn run_alone(&mut self, name: &str) {
        self.unsettled.entry(name.into()).or_default().must_run_alone = true;
    }

    pub fn note_unexplained(&mut self, end_of_launch: Outcome) {
        (self.unexplained, self.suspects_next) = (Some(end_of_launch), true);
        self.steps += 1;
    }

    /// Records those of `listed` that are not to be run, and keeps those that have yet to be.
    pub fn sift(&mut self, listed: &mut Vec<String>) {
        listed.retain(|name| {
            if self.verdicts.contains_key(&**name) {
                return false;
            }
            let is_broken =
                name.split_once('.').is_some_and(|(suite, _)| self.broken_suites.contains(suite));
            let unrun = match self.plan(name).skip {
                Some(reason) => Outcome::skipped(self.test, reason),
                None if is_broken => Outcome::error(SET_UP_FAILED),
                None => return true,
            };
            self.conclude_unrun(name, &unrun);
            false
        });
    }

    /// Records the cases that have no verdict when the run has to stop.
    pub fn abandon(&mut self, listed: &[String], outcome: &Outcome) {
        let unsettled: Vec<_> = self.unsettled.keys().cloned().collect();
        for name in unsettled.iter().chain(listed) {
            if !self.verdicts.contains_key(&**name) {
                self.conclude_unrun(name, outcome);
            }
        }
    }

    /// The cases of the next launch, given the `listed` ones that have no verdict.
    pub fn next_choice(&mut self, listed: &[String]) -> Vec<String> {
        let most = if std::mem::take(&mut self.suspects_next) { 1 } else { usize::MAX };
        let those = |wanted: fn(&Unsettled) -> bool| {
            self.unsettled
                .iter()
                .filter(move |(_, case)| wanted(case))
                .map(|(name, _)| name.clone())
        };
        let alone: Vec<_> = those(|case| case.must_run_alone).take(1).collect();
        let in_doubt: Vec<_> = those(|case| case.doubt.is_some()).collect();
        let untried = listed.iter().filter(|name| !self.unsettled.contains_key(*name));
        let rest = those(|_| true).chain(untried.cloned()).take(most).collect();
        [alone, in_doubt].into_iter().find(|choice| !choice.is_empty()).unwrap_or(rest)
    }

    /// Grows with each launch that gets anywhere.
    pub fn progress(&self) -> usize {
        self.verdicts.len() + self.steps + self.broken_suites.len()
    }

    pub fn count(&self, wanted: impl Fn(Verdict) -> bool) -> usize {
        self.verdicts.values().filter(|verdict| wanted(**verdict)).count()
    }

    /// Of all cases together, if there were any.
    pub fn outcome(&self) -> Option<Outcome> {
        let all = text::count(self.verdicts.len(), "case");
        match (self.count(Verdict::is_failure), self.count(Verdict::is_pass)) {
            _ if self.verdicts.is_empty() => None,
            (0, 0) => Some(Outcome::skipped(self.test, self.tally())),
            (0, _) => Some(Outcome::PASSED),
            (failed, _) => Some(Outcome::failed(format!("{failed} of {all} failed"))),
        }
    }

    /// `5 cases: 4 passed, 1 failed`
    fn tally(&self) -> String {
        let mut counts = BTreeMap::new();
        self.verdicts.values().for_each(|verdict| *counts.entry(verdict).or_insert(0) += 1);
        let counts = counts.iter().map(|(verdict, count)| format!("{count} {verdict}"));
        format!("{}: {}", text::count(self.verdicts.len(), "case"), text::join(counts, ", "))
    }

    pub fn show_summary(&self, launches: u32) {
        if self.progress_due.is_some() {
            console::show_progress("");
        }
        if !self.verdicts.is_empty() {
            let launches =
                if launches == 1 { "1 launch".into() } else { format!("{launches} launches") };
            let heading = format!("{}, from {launches}", self.tally());
            let unnamed = self.count(Verdict::is_failure) - self.failures.len();
            let more = (unnamed > 0).then(|| format!("  and {unnamed} more"));
            console::note(text::join(
                [&heading].into_iter().chain(&self.failures).chain(&more),
                "\n",
            ));
        }
    }
}

pub fn prefix(test: &Test) -> String {
    format!("{}/", test.name())
}
