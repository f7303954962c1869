//! What a report says, whatever its format.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::ReportEntry;
use crate::base::text;
use crate::record::{Moment, Tally, Verdict};

const SLOWEST_SHOWN: usize = 10;

const NAMES_A_REASON: usize = 3;

#[derive(Serialize)]
pub struct Summary {
    pub counts: Tally,
    pub span: Option<Span>,
    /// Older than `--since`.
    pub left_out: usize,
    pub tests: Vec<ReportEntry>,
}

#[derive(Serialize)]
pub struct Span {
    pub from: Moment,
    pub to: Moment,
}

/// A list in a report for people, as text or Markdown.
pub struct Section {
    pub title: &'static str,
    pub columns: [&'static str; 3],
    pub rows: Vec<[String; 3]>,
}

impl Summary {
    pub fn when(&self) -> String {
        let mut line = match &self.span {
            Some(Span { from, to }) => {
                format!("Records span {} to {}", from.to_the_second(), to.to_the_second())
            }
            None => "No records".into(),
        };
        if self.left_out > 0 {
            line += &format!("; --since left out {}", text::count(self.left_out, "older record"));
        }
        line
    }

    pub fn tests_with(&self, is_wanted: fn(Verdict) -> bool) -> impl Iterator<Item = &ReportEntry> {
        self.tests.iter().filter(move |test| is_wanted(test.record.verdict))
    }

    /// Those that have rows.
    pub fn sections(&self) -> impl Iterator<Item = Section> {
        let sections =
            [self.failures(), self.skips(), self.flaky(), self.stale_skips(), self.slowest()];
        sections.into_iter().filter(|section| !section.rows.is_empty())
    }

    fn failures(&self) -> Section {
        let row = |test: &ReportEntry| {
            let log = test.record.log.as_ref().map(|log| format!("; see {log}"));
            let cause = test.explanation() + &log.unwrap_or_default();
            [test.record.verdict.to_string(), test.title.clone(), cause]
        };
        Section {
            title: "Failures",
            columns: ["Verdict", "Test", "Cause"],
            rows: self.tests_with(Verdict::is_failure).map(row).collect(),
        }
    }

    /// By reason, the commonest first.
    fn skips(&self) -> Section {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for test in self.tests_with(Verdict::is_skip) {
            groups.entry(test.explanation()).or_default().push(&*test.title);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, titles)| Reverse(titles.len()));
        let row = |(reason, titles): (String, Vec<&str>)| {
            let more = titles.get(NAMES_A_REASON).map(|_| &"...");
            let shown = titles.iter().take(NAMES_A_REASON).chain(more);
            [titles.len().to_string(), reason, text::join(shown, ", ")]
        };
        Section {
            title: "Skipped",
            columns: ["Count", "Reason", "Tests"],
            rows: groups.into_iter().map(row).collect(),
        }
    }

    fn flaky(&self) -> Section {
        let row = |test: &ReportEntry| {
            let log = test.failed_log().unwrap_or_default();
            [test.record.attempts.to_string(), test.title.clone(), log.display().to_string()]
        };
        Section {
            title: "Flaky",
            columns: ["Attempts", "Test", "Last failing log"],
            rows: self.tests_with(|verdict| verdict == Verdict::Flaky).map(row).collect(),
        }
    }

    fn stale_skips(&self) -> Section {
        let row = |test: &ReportEntry| {
            let rule = test.record.ignored_skip.clone()?;
            Some([test.record.verdict.to_string(), test.title.clone(), rule])
        };
        Section {
            title: "Skipped by a rule, but passed under --run-skipped",
            columns: ["Verdict", "Test", "Rule"],
            rows: self.tests_with(|verdict| verdict == Verdict::Passed).filter_map(row).collect(),
        }
    }

    fn slowest(&self) -> Section {
        let was_timed =
            |test: &&ReportEntry| test.record.attempts > 0 && test.record.duration_s.is_some();
        let mut timed: Vec<_> = self.tests.iter().filter(was_timed).collect();
        timed.sort_by_cached_key(|test| Reverse(test.record.duration()));
        let row = |test: &ReportEntry| {
            let time = format!("{:.2}s", test.record.duration().as_secs_f64());
            [time, test.title.clone(), test.record.verdict.to_string()]
        };
        Section {
            title: "Slowest",
            columns: ["Time", "Test", "Verdict"],
            rows: timed.into_iter().take(SLOWEST_SHOWN).map(row).collect(),
        }
    }
}
