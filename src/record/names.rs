//! From a test's name to the name of its files.

use std::ffi::OsStr;

use xxhash_rust::xxh64::xxh64;

/// Leaves room, within a file name's 255 bytes, for a rank, a copy's number and the suffix.
const LONGEST_PLAIN: usize = 220;
const LONGEST_READABLE_PART: usize = 120;
const HASH_DIGITS: usize = 12;

/// A name that is a safe file name stays as it is. Any other gets its readable part, a `~` and a
/// hash; since no safe name has a `~`, the two kinds cannot meet.
pub fn file_stem(name: &OsStr) -> String {
    if let Some(name) = name.to_str().filter(|name| is_safe(name)) {
        return name.into();
    }
    hashed_stem(&name.to_string_lossy(), &short_hash(xxh64(name.as_encoded_bytes(), 0)))
}

/// For a test that was given no name, when another command implies the same one.
pub fn variant_stem(name: &str, variant: &str, rank: Option<usize>) -> String {
    with_rank(hashed_stem(name, variant), rank)
}

pub fn with_rank(stem: String, rank: Option<usize>) -> String {
    match rank {
        Some(rank) => format!("{stem}.rank{rank}"),
        None => stem,
    }
}

/// `NAME` of `NAME~2`, which is the stem of a run that could not have `NAME`.
pub fn without_copy_number(stem: &str) -> &str {
    match stem.rsplit_once('~') {
        Some((first, number)) if number.len() < HASH_DIGITS && number.parse::<u32>().is_ok() => {
            first
        }
        _ => stem,
    }
}

pub fn short_hash(hash: u64) -> String {
    format!("{:0HASH_DIGITS$x}", hash >> (64 - 4 * HASH_DIGITS))
}

fn hashed_stem(name: &str, hash: &str) -> String {
    let readable = |c: char| if c.is_alphanumeric() || "-.".contains(c) { c } else { '_' };
    let readable: String = name.chars().map(readable).collect();
    let readable = readable.trim_start_matches(['.', '-', '_']);
    let readable = &readable[..readable.floor_char_boundary(LONGEST_READABLE_PART)];
    format!("{}~{hash}", if readable.is_empty() { "test" } else { readable })
}

fn is_safe(name: &str) -> bool {
    // `a.failed`, `a.rankshim` and `a.rank3` would take files that belong to `a`.
    let is_our_suffix = |suffix: &str| {
        suffix == "failed"
            || suffix.trim_end_matches(|c: char| c.is_ascii_digit()) == "rankshim"
            || suffix.strip_prefix("rank").is_some_and(|rank| rank.parse::<u64>().is_ok())
    };
    (1..=LONGEST_PLAIN).contains(&name.len())
        && !name.starts_with(['.', '-'])
        && !name.contains(|c: char| c.is_control() || "/\\~".contains(c))
        && !name.rsplit_once('.').is_some_and(|(_, suffix)| is_our_suffix(suffix))
}
