//! Terminal escape sequences, which colour what a reader sees but are no part of it.

use std::borrow::Cow;

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;

/// `text` without its escape sequences. An escape that begins no whole sequence stays.
pub fn strip(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut plain, mut copied_to) = (Vec::new(), 0);
    for at in memchr::memchr_iter(ESCAPE, text) {
        if at >= copied_to
            && let Some(length) = sequence_length(&text[at + 1..])
        {
            plain.extend(&text[copied_to..at]);
            copied_to = at + 1 + length;
        }
    }
    if copied_to == 0 {
        return text.into();
    }
    plain.extend(&text[copied_to..]);
    plain.into()
}

/// How much of `rest`, which follows an escape, belongs to it. The forms are those of ECMA-48.
fn sequence_length(rest: &[u8]) -> Option<usize> {
    let end_after = |start: usize, last_inner: u8| {
        let inner = rest[start..].iter().take_while(|byte| (b' '..=last_inner).contains(byte));
        let last = start + inner.count();
        rest.get(last)?.is_ascii_graphic().then_some(last + 1)
    };
    match rest.first()? {
        // Colours and cursor movements: `[1;31m`.
        b'[' => end_after(1, b'?'),
        // Links and window titles, which never span lines.
        b']' => {
            let end = memchr::memchr3(BELL, ESCAPE, b'\n', rest)?;
            match rest[end..] {
                [BELL, ..] => Some(end + 1),
                [ESCAPE, b'\\', ..] => Some(end + 2),
                _ => None,
            }
        }
        // Character sets: `(B`, which `tput sgr0` writes.
        _ => end_after(0, b'/'),
    }
}
