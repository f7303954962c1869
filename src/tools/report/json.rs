//! The report as JSON. It is written a piece at a time, since it may hold a great many records.

use std::io::{self, Write};

use serde::Serialize;

use super::changes::Changes;
use super::summary::Summary;
use crate::record::Verdict;

#[derive(Serialize)]
struct Cause<'a> {
    verdict: Verdict,
    cause: &'a str,
    tests: Vec<&'a str>,
}

pub fn write(report: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let groups = report.failures_by_cause();
    let causes = groups.iter().map(|group| Cause {
        verdict: group.verdict,
        cause: &group.cause,
        tests: group.tests.iter().map(|test| &*test.title).collect(),
    });
    write!(out, r#"{{"changes":"#)?;
    match &report.changes {
        Some(changes) => write_changes(changes, out)?,
        None => write!(out, "null")?,
    }
    let (counts, span) =
        (serde_json::to_string(&report.counts)?, serde_json::to_string(&report.span)?);
    write!(out, r#","counts":{counts},"span":{span},"left_out":{},"causes":"#, report.left_out)?;
    write_list(causes, out)?;
    write!(out, r#","tests":"#)?;
    write_list(report.tests, out)?;
    writeln!(out, "}}")
}

fn write_changes(changes: &Changes, out: &mut dyn Write) -> io::Result<()> {
    let mut separator = '{';
    for (change, tests) in &changes.lists {
        write!(out, r#"{separator}"{}":"#, change.key())?;
        write_list(tests.iter().map(|test| &test.now.title), out)?;
        separator = ',';
    }
    write!(out, "}}")
}

pub fn write_list(
    items: impl IntoIterator<Item = impl Serialize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut text = Vec::new();
    out.write_all(b"[")?;
    for item in items {
        serde_json::to_writer(&mut text, &item)?;
        out.write_all(&text)?;
        text.clear();
        text.push(b',');
    }
    out.write_all(b"]")
}
