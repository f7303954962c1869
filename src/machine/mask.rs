//! What the vendors' visibility masks have in common.

use crate::base::env::Env;

/// A device that the masks leave.
#[derive(Clone)]
pub struct VisibleDevice {
    /// Its place among the usable devices.
    pub index: usize,
    /// What names it in a child's mask.
    pub(super) entry: String,
}

impl VisibleDevice {
    pub(super) fn numbered(index: usize) -> Self {
        Self { index, entry: index.to_string() }
    }

    pub(super) fn all(count: usize) -> Vec<Self> {
        (0..count).map(Self::numbered).collect()
    }

    /// The indices in `list`, up to the first that is malformed, out of range or a repeat.
    pub(super) fn listed(list: &str, count: usize) -> Vec<Self> {
        let indices = list.split(',').map(|entry| entry.trim().parse().ok().filter(|i| *i < count));
        until_bad_or_repeated(indices).into_iter().map(Self::numbered).collect()
    }

    pub(super) fn mask(chosen: &[&Self]) -> String {
        crate::base::text::join(chosen.iter().map(|visible| &visible.entry), ",")
    }
}

pub(super) fn until_bad_or_repeated(indices: impl Iterator<Item = Option<usize>>) -> Vec<usize> {
    let mut taken = Vec::new();
    for index in indices {
        match index.filter(|index| !taken.contains(index)) {
            Some(index) => taken.push(index),
            None => break,
        }
    }
    taken
}

/// The integer that C's `strtol` would read.
pub(super) fn leading_integer(entry: &str) -> Option<i64> {
    let entry = entry.trim_start();
    let sign = usize::from(entry.starts_with(['+', '-']));
    let digits = entry[sign..].bytes().take_while(u8::is_ascii_digit).count();
    entry[..sign + digits].parse().ok()
}

/// A mask's value, even if empty.
pub(super) fn mask(env: &Env, name: &str) -> Option<String> {
    env.raw(name).map(|value| value.to_string_lossy().into_owned())
}
