//! The report as JUnit XML, in the subset that both Jenkins and GitLab read.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::entry::{ReportEntry, end_of_log, printable};
use super::summary::Summary;
use crate::record::Verdict;

/// How much of a failed test's log is included.
const LOG_LIMIT: u64 = 16 << 10;

/// The element that tells of a verdict: a `failure` is the test's doing and an `error` is not.
fn element(verdict: Verdict) -> Option<&'static str> {
    match verdict {
        Verdict::Passed => None,
        Verdict::Flaky => Some("flakyFailure"),
        Verdict::Skipped | Verdict::Xfailed => Some("skipped"),
        Verdict::Failed | Verdict::Crashed | Verdict::Timeout | Verdict::Xpassed => Some("failure"),
        _ => Some("error"),
    }
}

pub fn write(report: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let count = |name| report.counts.count(|verdict| element(verdict) == Some(name)).to_string();
    let seconds: f64 = report.tests.iter().map(|test| test.record.duration().as_secs_f64()).sum();
    let totals = [
        ("name", "rankshim".into()),
        ("tests", report.tests.len().to_string()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("time", format!("{:.3}", seconds.abs())),
    ];
    let began = report.span.as_ref().map(|span| span.from.to_the_second());
    let began = began.map(|time| ("timestamp", time.trim_end_matches('Z').to_owned()));
    let of_suite: Vec<_> =
        totals.iter().cloned().chain([("skipped", count("skipped"))]).chain(began).collect();
    fn borrowed<'a>(pairs: &'a [(&str, String)]) -> impl Iterator<Item = (&'a str, &'a str)> {
        pairs.iter().map(|(name, value)| (*name, value.as_str()))
    }

    let mut xml = Writer::new_with_indent(out, b' '.into(), 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(borrowed(&totals)).write_inner_content(
        |xml| {
            let suite = xml.create_element("testsuite").with_attributes(borrowed(&of_suite));
            suite
                .write_inner_content(|xml| {
                    xml.create_element("properties")
                        .write_inner_content(|xml| write_properties(report, xml))?;
                    report.tests.iter().try_for_each(|test| write_case(test, xml))
                })
                .map(drop)
        },
    )?;
    writeln!(xml.into_inner())
}

fn write_properties(report: &Summary, xml: &mut Writer<&mut dyn Write>) -> io::Result<()> {
    let changes = report.comparison().map(|headline| ("changes", headline));
    for (name, value) in [("span", report.when())].into_iter().chain(changes) {
        let attributes = [("name", name), ("value", &*value)];
        xml.create_element("property").with_attributes(attributes).write_empty()?;
    }
    Ok(())
}

fn write_case(test: &ReportEntry, xml: &mut Writer<&mut dyn Write>) -> io::Result<()> {
    let record = &test.record;
    let (name, time) = (printable(&test.title), format!("{:.3}", record.duration().as_secs_f64()));
    let case = xml.create_element("testcase").with_attributes([
        ("name", &*name),
        ("classname", "rankshim"),
        ("time", &*time),
    ]);
    let Some(element) = element(record.verdict) else { return case.write_empty().map(drop) };
    let (message, kind) = (printable(&test.explanation()), record.verdict.to_string());
    // GitLab shows an element's text and not its `message`, so the text begins with the reason.
    let body = match log_end(test) {
        Some(log) => format!("{message}\n\n{log}"),
        None => message.clone(),
    };
    let body = BytesText::new(&body);
    case.write_inner_content(|xml| {
        let element = xml.create_element(element).with_attribute(("message", &*message));
        match record.verdict {
            verdict if verdict.is_skip() => element.write_text_content(body),
            // Surefire's schema gives this element no text of its own.
            Verdict::Flaky => element.with_attribute(("type", &*kind)).write_inner_content(|xml| {
                xml.create_element("stackTrace").write_text_content(body).map(drop)
            }),
            _ => element.with_attribute(("type", &*kind)).write_text_content(body),
        }
        .map(drop)
    })
    .map(drop)
}

/// What the test printed when it last failed.
fn log_end(test: &ReportEntry) -> Option<String> {
    match test.record.verdict {
        Verdict::Flaky => end_of_log(&test.failed_log()?, LOG_LIMIT),
        verdict if verdict.is_skip() => None,
        _ => test.evidence(LOG_LIMIT),
    }
}
