//! The lists of a report for people, as text or Markdown.

use std::cmp::Reverse;

use super::causes::{self, Group};
use super::changes::{Change, Changed};
use super::entry::ReportEntry;
use super::summary::Summary;
use crate::base::{sort, text};
use crate::record::Verdict;

const SLOWEST_SHOWN: usize = 10;
const NAMES_PER_SKIP_REASON: usize = 3;
/// So that a common cause does not bury a rare one.
const MOST_PER_GROUP: usize = 20;

type Row = [String; 3];

pub struct Section {
    pub title: &'static str,
    pub columns: [&'static str; 3],
    pub rows: Vec<Row>,
}

/// Those that have rows, beginning with what has changed.
pub fn of(report: &Summary) -> Vec<Section> {
    let lists = report.changes.iter().flat_map(|changes| &changes.lists);
    let mut sections: Vec<_> = lists.map(|(change, tests)| changed(*change, tests)).collect();
    sections.extend([failures, skips, flaky, stale_skips, slowest].map(|section| section(report)));
    sections.retain(|section| !section.rows.is_empty());
    sections
}

fn changed(change: Change, tests: &[Changed]) -> Section {
    // Tests are grouped by their verdict in the baseline, or by their only one.
    let grouped = |shared: fn(&ReportEntry) -> String, alone| {
        let tests =
            tests.iter().map(|test| (test.before.record.verdict, shared(test.now), test.now));
        group_rows(causes::group(tests.collect()), alone)
    };
    let (columns, rows) = match change {
        Change::Gone | Change::NotRerun => {
            (["Was", "Test", "Last run"], grouped(|_| String::new(), last_run))
        }
        Change::New => (["Verdict", "Test", "Cause"], grouped(causes::of, cause_and_log)),
        Change::Slower => (["Was", "Test", "Now"], slower_rows(tests)),
        Change::NewlySkipped | Change::NewlyFailing | Change::NewlyPassing => (
            ["Was", "Test", "Now"],
            grouped(
                |test| after_verdict(test, causes::of(test)),
                |test| after_verdict(test, cause_and_log(test)),
            ),
        ),
    };
    Section { title: change.title(), columns, rows }
}

/// Those that lost the most time come first.
fn slower_rows(tests: &[Changed]) -> Vec<Row> {
    let mut tests = tests.to_vec();
    sort::by_key(&mut tests, |test| {
        Reverse(test.now.record.duration() - test.before.record.duration())
    });
    let row = |test: &Changed| [seconds(test.before), test.now.title.clone(), seconds(test.now)];
    let mut rows: Vec<_> = tests.iter().take(MOST_PER_GROUP).map(row).collect();
    rows.extend(row_for_the_rest(tests.len()));
    rows
}

fn failures(report: &Summary) -> Section {
    Section {
        title: "Failures",
        columns: ["Verdict", "Test", "Cause"],
        rows: group_rows(report.failures_by_cause(), cause_and_log),
    }
}

/// A test that has its cause to itself gets one row, which ends with what `alone` says of it.
/// Several get a row for the cause, and under that a row each.
fn group_rows(groups: Vec<Group>, alone: fn(&ReportEntry) -> String) -> Vec<Row> {
    let mut rows = Vec::new();
    for Group { verdict, cause, tests } in groups {
        if let [test] = tests[..] {
            rows.push([verdict.to_string(), test.title.clone(), alone(test)]);
            continue;
        }
        let details = if cause.is_empty() { alone } else { rank_and_log };
        rows.push([verdict.to_string(), format!("{} tests:", tests.len()), cause]);
        let row = |test: &&ReportEntry| [String::new(), test.title.clone(), details(test)];
        rows.extend(tests.iter().take(MOST_PER_GROUP).map(row));
        rows.extend(row_for_the_rest(tests.len()));
    }
    rows
}

fn row_for_the_rest(all: usize) -> Option<Row> {
    let more = all.checked_sub(MOST_PER_GROUP).filter(|more| *more > 0)?;
    Some([String::new(), format!("and {more} more"), "--format json lists them all".into()])
}

fn cause_and_log(test: &ReportEntry) -> String {
    and_log_of_failure(test.explanation(), test)
}

fn rank_and_log(test: &ReportEntry) -> String {
    and_log_of_failure(test.first_to_fail().unwrap_or_default(), test)
}

fn and_log_of_failure(words: String, test: &ReportEntry) -> String {
    match test.record.log.as_ref().filter(|_| test.record.verdict.is_failure()) {
        Some(log) if words.is_empty() => format!("see {log}"),
        Some(log) => format!("{words}; see {log}"),
        None => words,
    }
}

fn after_verdict(test: &ReportEntry, cause: String) -> String {
    let separator = if cause.is_empty() { "" } else { ": " };
    format!("{}{separator}{cause}", test.record.verdict)
}

fn last_run(test: &ReportEntry) -> String {
    let when = test.record.started.map(|started| started.to_the_second() + ", ");
    format!("{}in {}", when.unwrap_or_default(), test.place.path.display())
}

fn seconds(test: &ReportEntry) -> String {
    format!("{:.2}s", test.record.duration().as_secs_f64())
}

fn skips(report: &Summary) -> Section {
    let skipped = report.tests_with(Verdict::is_skip);
    let skipped = skipped.map(|test| (test.record.verdict, test.explanation(), test));
    let row = |Group { cause, tests, .. }| {
        let titles = tests.iter().take(NAMES_PER_SKIP_REASON).map(|test| &*test.title);
        let more = (tests.len() > NAMES_PER_SKIP_REASON).then_some("...");
        [tests.len().to_string(), cause, text::join(titles.chain(more), ", ")]
    };
    Section {
        title: "Skipped",
        columns: ["Count", "Reason", "Tests"],
        rows: causes::group(skipped.collect()).into_iter().map(row).collect(),
    }
}

fn flaky(report: &Summary) -> Section {
    let row = |test: &ReportEntry| {
        let log = test.failed_log().unwrap_or_default();
        [test.record.attempts.to_string(), test.title.clone(), log.display().to_string()]
    };
    Section {
        title: "Flaky",
        columns: ["Attempts", "Test", "Last failing log"],
        rows: report.tests_with(|verdict| verdict == Verdict::Flaky).map(row).collect(),
    }
}

fn stale_skips(report: &Summary) -> Section {
    let row = |test: &ReportEntry| {
        let rule = test.record.ignored_skip.clone()?;
        Some([test.record.verdict.to_string(), test.title.clone(), rule])
    };
    Section {
        title: "Skipped by a rule, but passed under --run-skipped",
        columns: ["Verdict", "Test", "Rule"],
        rows: report.tests_with(|verdict| verdict == Verdict::Passed).filter_map(row).collect(),
    }
}

fn slowest(report: &Summary) -> Section {
    let was_timed =
        |test: &&ReportEntry| test.record.attempts > 0 && test.record.duration_s.is_some();
    let mut slowest: Vec<&ReportEntry> = Vec::new();
    for test in report.tests.iter().filter(was_timed) {
        let duration = test.record.duration();
        slowest.insert(slowest.partition_point(|other| other.record.duration() >= duration), test);
        slowest.truncate(SLOWEST_SHOWN);
    }
    let row =
        |test: &ReportEntry| [seconds(test), test.title.clone(), test.record.verdict.to_string()];
    Section {
        title: "Slowest",
        columns: ["Time", "Test", "Verdict"],
        rows: slowest.into_iter().map(row).collect(),
    }
}
