//! `--report DIR`: what a run really did, from its records.

mod causes;
mod changes;
mod entry;
mod gather;
mod json;
mod junit;
mod markdown;
mod pairing;
mod plain;
mod search;
mod sections;
mod summary;
mod titles;
mod trace;

use std::path::Path;

use crate::base::console;
use crate::base::error::Result;
use crate::base::exit::Exit;
use crate::cli::{Format, Invocation};
use summary::Summary;

pub fn print(folder: &Path, call: &Invocation) -> Result<Exit> {
    let (tests, left_out) = gather::tests(folder, call)?;
    // The records are leaked, since freeing each would only delay the exit.
    let mut report = Summary::of(tests.leak(), left_out);
    if let Some(baseline) = &call.baseline {
        match gather::baseline(baseline, folder, call) {
            Ok(earlier) => report.compare_with(earlier.leak()),
            // A first night has no baseline, and its tests still need their report.
            Err(cause) => {
                console::warn(format_args!("no baseline to compare with: {cause}"));
                report.lacks_baseline = true;
            }
        }
    }
    console::output(|out| match call.format {
        Format::Text => plain::write(&report, out),
        Format::Json => json::write(&report, out),
        Format::Junit => junit::write(&report, out),
        Format::Markdown => markdown::write(&report, out),
        Format::Trace => trace::write(&report, out),
    })?;
    Ok(Exit::success_if(report.counts.is_success()))
}
