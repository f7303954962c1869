//! rankshim's own words: results to stdout, everything else to stderr.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::exit::Exit;
use crate::base::sys;

/// Suites fail any test whose output has this word, so only a test's name may bring it in.
const ALARM_WORD: &str = "FAILED";
static NAME_HAS_ALARM_WORD: AtomicBool = AtomicBool::new(false);

/// How long one of our lines waits for a reader that has stalled.
const PATIENCE: Duration = Duration::from_millis(500);

pub fn speak_of_test(name: &str) {
    NAME_HAS_ALARM_WORD.store(name.contains(ALARM_WORD), Ordering::Relaxed);
}

/// `text` as it may appear on stderr, with its newline.
pub fn own_line(text: impl Display) -> String {
    let line = format!("{text}\n");
    if NAME_HAS_ALARM_WORD.load(Ordering::Relaxed) {
        line
    } else {
        line.replace(ALARM_WORD, "failed")
    }
}

pub fn say(text: impl Display) {
    let line = own_line(text);
    let _ = sys::interrupt_after(PATIENCE, || io::stderr().write(line.as_bytes()));
}

/// Replaces the last line of a terminal, and leaves the cursor at its start.
pub fn show_progress(text: &str) {
    let line = format!("\x1b[K{text}\r");
    let _ = sys::interrupt_after(PATIENCE, || io::stderr().write(line.as_bytes()));
}

pub fn note(text: impl Display) {
    say(format_args!("rankshim: {text}"));
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Writes a tool's result to stdout. A reader that leaves early, such as `head`, is no error.
pub fn output(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Exit> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write to", "standard output", cause))
        }
        _ => Ok(Exit::SUCCESS),
    }
}

pub fn print(text: &str) -> Result<Exit> {
    output(|out| out.write_all(text.as_bytes()))
}

pub fn json_line(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    out.write_all(&line)
}
