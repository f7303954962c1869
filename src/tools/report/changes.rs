//! What has changed since the baseline.

use std::time::Duration;

use super::entry::ReportEntry;
use super::pairing::{self, Pair};
use crate::base::text;
use crate::record::{Moment, Record, Verdict};

/// A test is slower if it takes this many times as long, and at least this much longer.
const SLOWER_RATIO: u32 = 2;
const SLOWER_BY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Gone,
    /// Its record is the very one that the baseline has, though other tests have run since.
    NotRerun,
    NewlySkipped,
    NewlyFailing,
    Slower,
    NewlyPassing,
    New,
}

impl Change {
    /// Tests that stopped running come first, since nothing else in a report shows them.
    const ALL: [Self; 7] = {
        use Change::*;
        [Gone, NotRerun, NewlySkipped, NewlyFailing, Slower, NewlyPassing, New]
    };

    pub fn key(self) -> &'static str {
        self.key_and_title().0
    }

    pub fn title(self) -> &'static str {
        self.key_and_title().1
    }

    fn key_and_title(self) -> (&'static str, &'static str) {
        match self {
            Self::Gone => ("gone", "Gone"),
            Self::NotRerun => ("not_rerun", "Not run again"),
            Self::NewlySkipped => ("newly_skipped", "Newly skipped"),
            Self::NewlyFailing => ("newly_failing", "Newly failing"),
            Self::Slower => ("slower", "Much slower"),
            Self::NewlyPassing => ("newly_passing", "Newly passing"),
            Self::New => ("new", "New"),
        }
    }
}

/// A test that has changed. If only one night has it, both records are that one.
#[derive(Clone, Copy)]
pub struct Changed<'a> {
    pub before: &'a ReportEntry,
    pub now: &'a ReportEntry,
}

pub struct Changes<'a> {
    pub lists: [(Change, Vec<Changed<'a>>); 7],
    /// `None` if the baseline has no record.
    baseline_end: Option<Moment>,
    has_run_since: bool,
}

impl<'a> Changes<'a> {
    pub fn between(earlier: &'a [ReportEntry], tonight: &'a [ReportEntry]) -> Self {
        let baseline_end = ReportEntry::last_end(earlier);
        let has_run_since = tonight.iter().any(|test| test.record.started > baseline_end);
        let lists = Change::ALL.map(|change| (change, Vec::new()));
        let mut changes = Self { lists, baseline_end, has_run_since };
        for pair in pairing::pair(earlier, tonight) {
            if let Some((change, test)) = changes.change_of(pair) {
                changes.lists[change as usize].1.push(test);
            }
        }
        changes
    }

    fn change_of(&self, pair: Pair<'a>) -> Option<(Change, Changed<'a>)> {
        let (change, before, now) = match pair {
            (Some(before), Some(now)) if is_same_run(&before.record, &now.record) => {
                (self.has_run_since.then_some(Change::NotRerun)?, before, now)
            }
            (Some(before), Some(now)) => {
                (change_between(&before.record, &now.record)?, before, now)
            }
            (Some(gone), None) if gone.is_of_test() => (Change::Gone, gone, gone),
            (None, Some(new)) if new.is_of_test() => (Change::New, new, new),
            _ => return None,
        };
        Some((change, Changed { before, now }))
    }

    /// `Since the baseline of 2027-01-03T04:00:00Z: 2 gone, 1 newly failing`
    pub fn headline(&self) -> String {
        let mut counts = Vec::new();
        for (change, tests) in self.lists.iter().filter(|(_, tests)| !tests.is_empty()) {
            let mut count = format!("{} {}", tests.len(), change.title().to_lowercase());
            let failing = tests.iter().filter(|test| test.now.record.verdict.is_failure()).count();
            if *change == Change::New && failing > 0 {
                count += &format!(" ({failing} failing)");
            }
            counts.push(count);
        }
        let what = match counts.is_empty() {
            true if self.has_run_since => "no change".into(),
            true => "no change, and no test has run".into(),
            false => text::join(counts, ", "),
        };
        match self.baseline_end {
            Some(end) => format!("Since the baseline of {}: {what}", end.to_the_second()),
            None => format!("Since the baseline, which has no records: {what}"),
        }
    }
}

fn is_same_run(before: &Record, now: &Record) -> bool {
    (before.started, before.duration_s, before.verdict)
        == (now.started, now.duration_s, now.verdict)
}

fn change_between(before: &Record, now: &Record) -> Option<Change> {
    use Verdict::{Cancelled, Damaged, Passed, Running, Skipped};
    // These count as failures, but do not show that the test was broken.
    let has_no_result = |verdict| matches!(verdict, Running | Cancelled | Damaged);
    let is_slower = || {
        let (earlier, later) = (before.duration(), now.duration());
        before.duration_s.is_some() && later >= (earlier * SLOWER_RATIO).max(earlier + SLOWER_BY)
    };
    match (before.verdict, now.verdict) {
        // A flaky test's time is that of several attempts.
        (Passed, Passed) => is_slower().then_some(Change::Slower),
        (was, is) if is.is_pass() => (!was.is_pass()).then_some(Change::NewlyPassing),
        // An expected failure still ran.
        (was, Skipped) => (was != Skipped).then_some(Change::NewlySkipped),
        (was, is) if is.is_skip() => (!was.is_skip()).then_some(Change::NewlySkipped),
        (was, is) if has_no_result(was) => (!has_no_result(is)).then_some(Change::NewlyFailing),
        (was, _) => (!was.is_failure()).then_some(Change::NewlyFailing),
    }
}
