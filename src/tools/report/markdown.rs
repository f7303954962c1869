//! The report as Markdown, for a CI job's summary page.

use std::io::{self, Write};

use super::sections;
use super::summary::Summary;
use crate::base::text;

/// These keep a night on which everything failed within the 1 MiB that GitHub shows.
const MOST_ROWS: usize = 100;
const LONGEST_CELL: usize = 300;
const MOST_LOGS: usize = 20;
const LOG_LIMIT: u64 = 2 << 10;

pub fn write(report: &Summary, out: &mut dyn Write) -> io::Result<()> {
    match report.comparison() {
        Some(comparison) => writeln!(out, "## {comparison}\n\n{}", report.counts)?,
        None => writeln!(out, "## {}", report.counts)?,
    }
    writeln!(out, "\n{}", report.when())?;
    for section in sections::of(report) {
        writeln!(
            out,
            "\n### {}\n\n| {} |\n|---|---|---|",
            section.title,
            section.columns.join(" | ")
        )?;
        for row in section.rows.iter().take(MOST_ROWS) {
            writeln!(out, "| {} |", text::join(row.iter().map(|cell| escape(cell)), " | "))?;
        }
        if section.rows.len() > MOST_ROWS {
            writeln!(out, "\nAnd {} more rows.", section.rows.len() - MOST_ROWS)?;
        }
    }
    // One log for each cause comes before a second for any.
    let groups = report.failures_by_cause();
    let nth_of_each = |n: usize| groups.iter().filter_map(move |group| group.tests.get(n));
    let failures = (0..MOST_LOGS).flat_map(nth_of_each);
    let logs = failures.filter_map(|test| Some((test, test.evidence(LOG_LIMIT)?)));
    for (test, log) in logs.take(MOST_LOGS) {
        let longest_run = log.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest_run.max(2) + 1);
        writeln!(
            out,
            "\n#### Log of {}\n\n{fence}text\n{}\n{fence}",
            escape(&test.title),
            log.trim_end()
        )?;
    }
    Ok(())
}

/// `text` on one line, with nothing in it that could make markup, a link or a mention.
fn escape(text: &str) -> String {
    let text = text::excerpt(text, LONGEST_CELL);
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        let is_inside_word = || {
            text[..at].ends_with(char::is_alphanumeric)
                && text[at + 1..].starts_with(char::is_alphanumeric)
        };
        match character {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '_' if is_inside_word() => escaped.push('_'),
            '.' if text[..at].ends_with("www") => escaped += "\\.",
            '\\' | '`' | '*' | '_' | '[' | ']' | '(' | '|' | '~' | '#' | '!' | '$' | '@' | ':' => {
                escaped.extend(['\\', character])
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
