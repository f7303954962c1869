//! `--report DIR`: what a run really did, from its records.

mod gather;
mod junit;
mod markdown;
mod trace;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use serde::Serialize;

use crate::base::error::Result;
use crate::base::exit::Exit;
use crate::base::{console, text};
use crate::cli::{Format, Invocation};
use crate::record::{Moment, Record, Tally, Verdict};

const SLOWEST_SHOWN: usize = 10;
const NAMES_A_REASON: usize = 3;

#[derive(Serialize)]
struct Report {
    counts: Tally,
    span: Option<Span>,
    /// Older than `--since`.
    left_out: usize,
    tests: Vec<Record>,
}

#[derive(Serialize)]
struct Span {
    from: Moment,
    to: Moment,
}

/// A list in a report for people, as text or Markdown.
struct Section {
    title: &'static str,
    columns: [&'static str; 3],
    rows: Vec<[String; 3]>,
}

pub fn print(folder: &Path, call: &Invocation) -> Result<Exit> {
    let (tests, left_out) = gather::records(folder, call)?;
    let mut counts = Tally::default();
    tests.iter().for_each(|record| counts.add(record.verdict));
    let from = tests.iter().filter_map(|record| record.started).min();
    let span = from
        .zip(tests.iter().filter_map(Record::ended).max())
        .map(|(from, to)| Span { from, to: Moment(to) });
    let report = Report { counts, span, left_out, tests };
    console::output(|out| match call.format {
        Format::Text => report.write_text(out),
        Format::Json => console::json_line(out, &report),
        Format::Junit => junit::write(&report, out),
        Format::Markdown => markdown::write(&report, out),
        Format::Trace => trace::write(&report, out),
    })?;
    Ok(Exit::success_if(report.counts.is_success()))
}

impl Report {
    fn when(&self) -> String {
        let time = |moment: Moment| humantime::format_rfc3339_seconds(moment.0);
        let span = self
            .span
            .as_ref()
            .map(|span| format!("Records span {} to {}", time(span.from), time(span.to)));
        let left_out = (self.left_out > 0)
            .then(|| format!("; --since left out {}", text::count(self.left_out, "older record")));
        span.unwrap_or_else(|| "No records".into()) + &left_out.unwrap_or_default()
    }

    fn failures(&self) -> impl Iterator<Item = &Record> {
        self.tests.iter().filter(|record| record.verdict.is_failure())
    }

    /// Those that have rows.
    fn sections(&self) -> impl Iterator<Item = Section> {
        let reason = |record: &Record| record.reason.clone().unwrap_or_default();
        let failure = |record: &Record| {
            let log = record.log.as_ref().map(|log| format!("; see {log}")).unwrap_or_default();
            [record.verdict.to_string(), record.title(), reason(record) + &log]
        };
        let flaky =
            self.tests.iter().filter(|record| record.verdict == Verdict::Flaky).map(|record| {
                let log = record.log.as_ref().and_then(|log| log.strip_suffix(".log"));
                [
                    record.attempts.to_string(),
                    record.title(),
                    log.map(|stem| format!("{stem}.failed.log")).unwrap_or_default(),
                ]
            });
        let stale = self.tests.iter().filter(|record| record.verdict == Verdict::Passed);
        let stale =
            stale.filter_map(|r| Some([r.verdict.to_string(), r.title(), r.ignored_skip.clone()?]));
        let mut ran: Vec<_> =
            self.tests.iter().filter(|r| r.attempts > 0 && r.duration_s.is_some()).collect();
        ran.sort_by_key(|record| std::cmp::Reverse(record.duration()));
        let slowest = ran.into_iter().take(SLOWEST_SHOWN);
        let slowest = slowest.map(|r| {
            [format!("{:.2}s", r.duration().as_secs_f64()), r.title(), r.verdict.to_string()]
        });
        [
            ("Failures", ["Verdict", "Test", "Cause"], self.failures().map(failure).collect()),
            ("Skipped", ["Count", "Reason", "Tests"], self.skips()),
            ("Flaky", ["Attempts", "Test", "Last failing log"], flaky.collect()),
            (
                "Skipped by a rule, but passed under --run-skipped",
                ["Verdict", "Test", "Rule"],
                stale.collect(),
            ),
            ("Slowest", ["Time", "Test", "Verdict"], slowest.collect()),
        ]
        .into_iter()
        .map(|(title, columns, rows)| Section { title, columns, rows })
        .filter(|section| !section.rows.is_empty())
    }

    /// By reason, the commonest first.
    fn skips(&self) -> Vec<[String; 3]> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for record in self.tests.iter().filter(|record| record.verdict.is_skip()) {
            groups.entry(skip_reason(record)).or_default().push(record);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, records)| std::cmp::Reverse(records.len()));
        let row = |(reason, records): (String, Vec<&Record>)| {
            let names = records.iter().take(NAMES_A_REASON).map(|record| record.title());
            let more = records.get(NAMES_A_REASON).map(|_| "...".into());
            [records.len().to_string(), reason, text::join(names.chain(more), ", ")]
        };
        groups.into_iter().map(row).collect()
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}\n{}", self.counts, self.when())?;
        for mut section in self.sections() {
            section
                .rows
                .iter_mut()
                .flatten()
                .for_each(|cell| *cell = text::excerpt(cell, usize::MAX));
            write!(
                out,
                "\n{} ({}):\n{}",
                section.title,
                section.columns.join(", ").to_lowercase(),
                text::table(&section.rows)
            )?;
        }
        Ok(())
    }
}

fn skip_reason(record: &Record) -> String {
    let kind = if record.verdict == Verdict::Xfailed { "expected failure: " } else { "" };
    format!("{kind}{}", record.reason.as_deref().unwrap_or_default())
}

/// `text` without the characters that XML forbids and terminals obey.
fn printable(text: &str) -> String {
    let is_allowed =
        |c: char| (!c.is_control() || "\n\t".contains(c)) && !"\u{fffe}\u{ffff}".contains(c);
    text.chars()
        .filter(|c| *c != '\r')
        .map(|c| if is_allowed(c) { c } else { char::REPLACEMENT_CHARACTER })
        .collect()
}

/// The last `limit` bytes of a record's log.
fn log_end(record: &Record, limit: u64) -> Option<String> {
    let mut log = File::open(record.log.as_ref().filter(|log| Path::new(log).is_file())?).ok()?;
    let start = log.metadata().ok()?.len().saturating_sub(limit);
    let mut bytes = Vec::new();
    log.seek(SeekFrom::Start(start)).and_then(|_| log.take(limit).read_to_end(&mut bytes)).ok()?;
    Some(format!(
        "{}{}",
        if start > 0 { "[...]" } else { "" },
        printable(&String::from_utf8_lossy(&bytes))
    ))
}
