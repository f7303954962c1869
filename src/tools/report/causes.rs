//! Grouping the tests that ended for the same cause.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::entry::ReportEntry;
use crate::base::{sort, text};
use crate::record::{self, Verdict};

pub struct Group<'a> {
    pub verdict: Verdict,
    pub cause: String,
    pub tests: Vec<&'a ReportEntry>,
}

/// A group for each verdict and cause, the largest first.
pub fn group(tests: Vec<(Verdict, String, &ReportEntry)>) -> Vec<Group<'_>> {
    let (mut groups, mut positions) = (Vec::new(), HashMap::new());
    for (verdict, cause, test) in tests {
        let position = *positions.entry(format!("{verdict} {cause}")).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Group { verdict, cause, tests: Vec::new() });
        }
        groups[position].tests.push(test);
    }
    sort::by_key(&mut groups, |group| Reverse(group.tests.len()));
    groups
}

/// The test's reason, less what differs between tests that have the same fault: which rank met it
/// first, on what host, and what then became of the other ranks.
pub fn of(test: &ReportEntry) -> String {
    let reason = test.explanation();
    if test.record.verdict == Verdict::Damaged {
        return match reason.split_once(&format!("{}: ", record::SUFFIX)) {
            Some((_path, cause)) => cause.into(),
            None => reason,
        };
    }
    let reason = match test.first_to_fail() {
        Some(rank_and_host) => reason.replacen(&format!("{rank_and_host} "), "a rank ", 1),
        None => reason,
    };
    let is_incidental = |remark: &str| {
        remark.starts_with("the launcher then ended rank")
            || (remark.starts_with("rank") && remark.ends_with(" failed too"))
            || remark.starts_with("/dev/shm has ")
    };
    let mut remarks = reason.split("; ");
    let first = without_rank_number(remarks.next().unwrap_or_default());
    text::join([&*first].into_iter().chain(remarks.filter(|remark| !is_incidental(remark))), "; ")
}

/// For a reason that begins `rank 3: ` or `rank 3 died`.
fn without_rank_number(reason: &str) -> String {
    let after_number = reason.strip_prefix("rank ").and_then(|rest| {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        (after.len() < rest.len()).then_some(after)
    });
    match after_number {
        Some(rest) => rest.strip_prefix(": ").map_or_else(|| format!("a rank{rest}"), String::from),
        None => reason.into(),
    }
}
