//! What a report says, whatever its format.

use serde::Serialize;

use super::causes::{self, Group};
use super::changes::Changes;
use super::entry::ReportEntry;
use crate::base::text;
use crate::record::{Moment, Tally, Verdict};

#[derive(Default)]
pub struct Summary<'a> {
    pub tests: &'a [ReportEntry],
    pub counts: Tally,
    pub span: Option<Span>,
    /// How many were older than `--since`.
    pub left_out: usize,
    pub changes: Option<Changes<'a>>,
    /// `--baseline` names a folder that cannot be read.
    pub lacks_baseline: bool,
}

#[derive(Serialize)]
pub struct Span {
    pub from: Moment,
    pub to: Moment,
}

impl<'a> Summary<'a> {
    pub fn of(tests: &'a [ReportEntry], left_out: usize) -> Self {
        let mut counts = Tally::default();
        tests.iter().for_each(|test| counts.add(test.record.verdict));
        let from = tests.iter().filter_map(|test| test.record.started).min();
        let span = from.zip(ReportEntry::last_end(tests)).map(|(from, to)| Span { from, to });
        Self { tests, counts, span, left_out, ..Self::default() }
    }

    pub fn compare_with(&mut self, earlier: &'a [ReportEntry]) {
        self.changes = Some(Changes::between(earlier, self.tests));
    }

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

    /// One line on what changed, if a baseline was named.
    pub fn comparison(&self) -> Option<String> {
        match &self.changes {
            Some(changes) => Some(changes.headline()),
            None => self.lacks_baseline.then(|| "The baseline cannot be read".into()),
        }
    }

    pub fn tests_with(
        &self,
        is_wanted: fn(Verdict) -> bool,
    ) -> impl Iterator<Item = &'a ReportEntry> + use<'a> {
        self.tests.iter().filter(move |test| is_wanted(test.record.verdict))
    }

    pub fn failures_by_cause(&self) -> Vec<Group<'a>> {
        let failures = self.tests_with(Verdict::is_failure);
        causes::group(failures.map(|test| (test.record.verdict, causes::of(test), test)).collect())
    }
}
