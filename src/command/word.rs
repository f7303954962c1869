//! A word of a command line, which need not be UTF-8, and the small ways to read one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub type Word<'a> = &'a [u8];

pub fn number(word: Word) -> Option<usize> {
    str::from_utf8(word).ok()?.parse().ok()
}

/// `A=b`, split at the first `=`.
pub fn assignment(word: Word<'_>) -> Option<(Word<'_>, Word<'_>)> {
    let at = word.iter().position(|byte| *byte == b'=')?;
    Some((&word[..at], &word[at + 1..]))
}

pub fn base_name(word: Word<'_>) -> Word<'_> {
    word.iter().rposition(|byte| *byte == b'/').map_or(word, |slash| &word[slash + 1..])
}

pub fn contains(word: Word, part: &str) -> bool {
    word.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
}

pub fn os(word: Word<'_>) -> &OsStr {
    OsStr::from_bytes(word)
}
