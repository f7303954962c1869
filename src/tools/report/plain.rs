//! The report as plain text.

use std::io::{self, Write};

use super::sections;
use super::summary::Summary;
use crate::base::text;

pub fn write(report: &Summary, out: &mut dyn Write) -> io::Result<()> {
    if let Some(comparison) = report.comparison() {
        writeln!(out, "{comparison}")?;
    }
    writeln!(out, "{}\n{}", report.counts, report.when())?;
    for mut section in sections::of(report) {
        section.rows.iter_mut().flatten().for_each(|cell| *cell = text::excerpt(cell, usize::MAX));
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
