//! Regexes, compiled when first needed.

use memchr::memmem::Finder;
use once_cell::unsync::OnceCell;
use regex::bytes::{Regex, RegexBuilder};

use super::origin::Origin;
use crate::base::error::{Error, Result};

pub struct Pattern {
    pub source: String,
    origin: Origin,
    opening: OnceCell<String>,
    compiled: OnceCell<Box<Matcher>>,
}

impl Pattern {
    pub(super) fn new(source: String, origin: Origin) -> Self {
        Self { source, origin, opening: OnceCell::new(), compiled: OnceCell::new() }
    }

    pub(crate) fn matcher(&self) -> Result<&Matcher> {
        let compile = || Matcher::new(&self.source).map(Box::new);
        self.compiled.get_or_try_init(compile).map(|matcher| &**matcher).map_err(|error| {
            // The first lines of the message draw the pattern with a caret under it.
            let message = error.to_string();
            let cause = message.rsplit("error: ").next().unwrap_or(&message);
            let cause = format_args!("bad regex `{}`: {cause}", self.source);
            Error::at_line(&self.origin.file, self.origin.line, cause)
        })
    }

    /// Whether the pattern is found in `text`. Most of a long list of patterns lack their opening
    /// words in any one name, and need no compiling to say so.
    pub(crate) fn is_found_in(&self, text: &str) -> Result<bool> {
        let opening = || self.opening.get_or_init(|| required_opening(&self.source).into());
        let is_hopeless = self.compiled.get().is_none() && !text.contains(opening());
        Ok(!is_hopeless && self.matcher()?.is_match(text.as_bytes()))
    }
}

fn is_special(character: char) -> bool {
    r"\.+*?()|[]{}^$".contains(character)
}

/// Text that every match begins with; empty if there is no telling.
pub fn required_opening(source: &str) -> &str {
    let body = source.strip_prefix('^').unwrap_or(source);
    let (opening, rest) = body.split_at(body.find(is_special).unwrap_or(body.len()));
    let mut depth = 0;
    let mut has_other_branch = false;
    for character in rest.chars() {
        depth += i32::from(character == '(') - i32::from(character == ')');
        // Escapes, classes and flags can disguise a parenthesis, so trust no depth after one.
        has_other_branch |= character == '|' && (depth <= 0 || rest.contains(['\\', '[', '#']));
    }
    match opening.char_indices().next_back() {
        _ if has_other_branch => "",
        // What follows may make the last character optional, as in `ab?` or `ab+*`.
        Some((last, _)) if !rest.is_empty() => &opening[..last],
        _ => opening,
    }
}

pub enum Matcher {
    /// Compiling even a plain word as a regex would add a tenth to rankshim's cost.
    Words(Box<Finder<'static>>),
    Regex(Regex),
}

impl Matcher {
    pub fn new(source: &str) -> Result<Self, regex::Error> {
        if !source.contains(is_special) {
            return Ok(Self::Words(Box::new(Finder::new(source).into_owned())));
        }
        RegexBuilder::new(source).multi_line(true).crlf(true).build().map(Self::Regex)
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        match self {
            Self::Words(finder) => finder.find(text).is_some(),
            // `.` matches only whole characters, so stray bytes are tried as U+FFFD too.
            Self::Regex(regex) => {
                regex.is_match(text)
                    || (str::from_utf8(text).is_err()
                        && regex.is_match(String::from_utf8_lossy(text).as_bytes()))
            }
        }
    }

    /// The first of `lines` that matches on its own.
    pub fn find_line<'a>(&self, lines: &'a [u8]) -> Option<&'a [u8]> {
        // One search over the block rules out most output, unless the pattern can tell a line's
        // ends from the text's.
        let tells_ends =
            |regex: &Regex| [r"\A", r"\z", "(?-", "-m"].iter().any(|s| regex.as_str().contains(s));
        if !matches!(self, Self::Regex(regex) if tells_ends(regex)) && !self.is_match(lines) {
            return None;
        }
        let lines = lines.strip_suffix(b"\n").unwrap_or(lines).split(|byte| *byte == b'\n');
        lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).find(|line| self.is_match(line))
    }
}
