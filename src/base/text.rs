//! Text in and out: reading the files that users write, and laying out what they read.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use super::plural::count;
use crate::base::error::{Error, Result};

/// The limit on rules, matrix and host files.
pub const CONFIG_LIMIT_MIB: u64 = 8;

/// Reads UTF-8 text, without its byte-order mark. `-` is standard input.
pub fn read(path: &Path, limit_mib: u64) -> Result<String> {
    let limit = limit_mib << 20;
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        io::stdin().take(limit + 1).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| {
            bytes.reserve(file.metadata()?.len().min(limit) as usize + 1);
            file.take(limit + 1).read_to_end(&mut bytes)
        })
    };
    if read.map_err(|cause| Error::io("read", path, cause))? as u64 > limit {
        return Err(Error::in_file(path, format_args!("over the limit of {limit_mib} MiB")));
    }
    let not_text = |before: &[u8]| {
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        Error::at_line(path, line, "not UTF-8 text; save it as UTF-8, not UTF-16 or Latin-1")
    };
    if let Some(nul) = memchr::memchr(0, &bytes) {
        return Err(not_text(&bytes[..nul]));
    }
    let mut text = String::from_utf8(bytes)
        .map_err(|error| not_text(&error.as_bytes()[..error.utf8_error().valid_up_to()]))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// The trimmed lines that are neither blank nor comments, each without its trailing comment.
pub fn content_lines(text: &str) -> impl Iterator<Item = &str> {
    let uncommented = text.split(['\n', '\r']).filter_map(|line| line.split('#').next());
    uncommented.map(str::trim).filter(|line| !line.is_empty())
}

pub fn strings(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// A command on one line, quoted so that it can be pasted into bash.
pub fn shell_line(words: &[impl AsRef<OsStr>]) -> String {
    let words: Vec<_> = words.iter().map(|word| shell_word(word.as_ref())).collect();
    words.join(" ")
}

pub fn shell_word(word: &OsStr) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+=.,:/@%^".contains(c);
    match word.to_str() {
        Some(word) if !word.is_empty() && word.chars().all(is_plain) => word.into(),
        Some(word) if !word.contains(char::is_control) => {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
        _ => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}

/// `text` on one line of at most `limit` characters.
pub fn excerpt(text: &str, limit: usize) -> String {
    let mut characters = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() {
        line.push_str("...");
    }
    line
}

/// `rank 3`, or `ranks 0-2,5`.
pub fn listed(noun: &str, numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, join(runs, ","))
}

pub fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Rows as indented lines with aligned columns.
pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [_; COLUMNS] = std::array::from_fn(|column| width(column).unwrap_or(0).min(100));
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            let _ = write!(text, "  {cell:width$}");
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}
