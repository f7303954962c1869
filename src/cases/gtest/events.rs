//! The lines that GoogleTest streams, read as they arrive in a rank's file.

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use crate::base::text;
use crate::record::open_unfollowed;

/// One read takes no more, so that the ranks are followed side by side.
const CHUNK: u64 = 64 << 10;
/// The rest of a longer line is dropped. It can only be a message's, which is cut shorter still.
const LONGEST_LINE: usize = 64 << 10;
const LONGEST_MESSAGE: usize = 4000;

#[derive(Debug, PartialEq)]
pub enum Event {
    /// Under `--gtest_repeat` there are several.
    RoundStart,
    SuiteStart(String),
    CaseStart(String),
    Remark(Remark),
    /// A case that was skipped has not passed, while a suite of such cases has.
    CaseEnd {
        passed: bool,
        took: Duration,
    },
    SuiteEnd {
        passed: bool,
    },
    RoundEnd {
        passed: bool,
    },
    ProgramEnd,
}

/// A failed assertion or a skip; the stream does not say which.
#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    /// `file:line`, or empty.
    pub place: String,
    pub message: String,
}

impl Remark {
    /// Whether it has the very form of one of GoogleTest's own failures. A skip has only the
    /// user's words, and so has the failure of a predicate of the user's.
    pub fn is_failure(&self) -> bool {
        const FORMS: [(&str, &str); 9] = [
            ("Expected equality of these values:\n  ", ""),
            ("Value of: ", "\nExpected: "),
            ("Expected: (", ", actual: "),
            ("Expected: ", ".\n  Actual: it "),
            ("The difference between ", " evaluates to "),
            ("Death test: ", "\n    Result: "),
            ("C++ exception with description \"", "\" thrown in "),
            ("Unknown C++ exception thrown in ", ""),
            ("Failed\n", ""),
        ];
        let has = |(start, later)| {
            self.message.strip_prefix(start).is_some_and(|it: &str| it.contains(later))
        };
        self.message == "Failed" || FORMS.into_iter().any(has)
    }
}

impl std::fmt::Display for Remark {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let parts = [&*self.place, self.message.trim_end()];
        f.write_str(&text::join(parts.into_iter().filter(|part| !part.is_empty()), ": "))
    }
}

pub struct EventFile {
    path: PathBuf,
    read_to: u64,
    stream: EventStream,
}

impl EventFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, read_to: 0, stream: EventStream::default() }
    }

    /// The next events. `None` if nothing more has been written.
    pub fn read(&mut self) -> Option<Vec<Event>> {
        // Opened anew each time, since only that makes NFS look for more.
        let mut file = open_unfollowed(&self.path, false).ok()?;
        file.seek(SeekFrom::Start(self.read_to)).ok()?;
        let mut bytes = Vec::new();
        self.read_to += file.take(CHUNK).read_to_end(&mut bytes).ok().filter(|n| *n > 0)? as u64;
        Some(self.stream.feed(&bytes))
    }
}

#[derive(Default)]
pub struct EventStream {
    unfinished_line: Vec<u8>,
}

impl EventStream {
    /// The events whose lines `bytes` completes. Any other line is passed over.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Event> {
        let (line, mut events) = (&mut self.unfinished_line, Vec::new());
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let (text, ends_line) =
                piece.strip_suffix(b"\n").map_or((piece, false), |it| (it, true));
            line.extend(&text[..text.len().min(LONGEST_LINE - line.len())]);
            if ends_line {
                events.extend(parse(&String::from_utf8_lossy(line)));
                line.clear();
            }
        }
        events
    }
}

fn parse(line: &str) -> Option<Event> {
    let line = line.strip_prefix("event=")?;
    let (kind, fields) = line.split_once('&').unwrap_or((line, ""));
    let field = |key: &str| fields.split('&').find_map(|field| field.strip_prefix(key));
    // Names are sent as they are.
    let name = || fields.strip_prefix("name=").map(String::from);
    let passed = fields.starts_with("passed=1");
    Some(match kind {
        "TestIterationStart" => Event::RoundStart,
        "TestCaseStart" => Event::SuiteStart(name()?),
        "TestStart" => Event::CaseStart(name()?),
        "TestPartResult" => {
            let (file, message) = (decode(field("file=")?), decode(field("message=")?));
            if message == "Succeeded" || message.starts_with("Succeeded\n") {
                return None;
            }
            let place = if file.is_empty() { file } else { format!("{file}:{}", field("line=")?) };
            let kept = message.floor_char_boundary(LONGEST_MESSAGE);
            Event::Remark(Remark { place, message: message[..kept].into() })
        }
        "TestEnd" => {
            let took = field("elapsed_time=").and_then(|ms| ms.strip_suffix("ms")?.parse().ok());
            Event::CaseEnd { passed, took: Duration::from_millis(took.unwrap_or(0)) }
        }
        "TestCaseEnd" => Event::SuiteEnd { passed },
        "TestIterationEnd" => Event::RoundEnd { passed },
        "TestProgramEnd" => Event::ProgramEnd,
        _ => return None,
    })
}

/// Only these four are escaped.
fn decode(text: &str) -> String {
    text.replace("%0A", "\n").replace("%3D", "=").replace("%26", "&").replace("%25", "%")
}
