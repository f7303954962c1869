//! `--report DIR`: what a run really did, from its records.

mod entry;
mod gather;
mod junit;
mod markdown;
mod plain;
mod search;
mod summary;
mod titles;
mod trace;

use std::path::Path;

use crate::base::console;
use crate::base::error::Result;
use crate::base::exit::Exit;
use crate::cli::{Format, Invocation};
use crate::record::Tally;
use summary::{Span, Summary};

pub fn print(folder: &Path, call: &Invocation) -> Result<Exit> {
    let (tests, left_out) = gather::tests(folder, call)?;
    let records = || tests.iter().map(|test| &test.record);
    let mut counts = Tally::default();
    records().for_each(|record| counts.add(record.verdict));
    let from = records().filter_map(|record| record.started).min();
    let to = records().filter_map(|record| record.ended()).max();
    let span = from.zip(to).map(|(from, to)| Span { from, to });
    let report = Summary { counts, span, left_out, tests };
    console::output(|out| match call.format {
        Format::Text => plain::write(&report, out),
        Format::Json => console::json_line(out, &report),
        Format::Junit => junit::write(&report, out),
        Format::Markdown => markdown::write(&report, out),
        Format::Trace => trace::write(&report, out),
    })?;
    Ok(Exit::success_if(report.counts.is_success()))
}
