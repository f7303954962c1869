//! The verdict that CTest would give a test, by the properties that it handed over.

use std::collections::BTreeSet;

use super::Outcome;
use crate::plan::Test;
use crate::plan::properties::{Meaning, OutputPattern};
use crate::record::Verdict;

/// Output is searched and dropped once it is this long, but for the last half.
const WINDOW: usize = 64 << 20;

/// The output as CTest would hold it.
#[derive(Default)]
pub struct WholeOutput {
    text: Vec<u8>,
    /// 1 once the start is gone: a search from there cannot match `^`.
    search_from: usize,
    /// The places of the patterns that matched in what was dropped.
    matched: BTreeSet<usize>,
}

impl WholeOutput {
    pub fn add(&mut self, lines: &[u8], patterns: &[OutputPattern]) {
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            self.text.extend(line.strip_suffix(b"\r").unwrap_or(line));
            self.text.push(b'\n');
        }
        if self.text.len() > WINDOW {
            for (place, pattern) in patterns.iter().enumerate() {
                // A match at the very end may be one of `$`, and is tried again later.
                if self.end_of_match(pattern).is_some_and(|end| end < self.text.len()) {
                    self.matched.insert(place);
                }
            }
            self.text.drain(..self.text.len() - WINDOW / 2);
            self.search_from = 1;
        }
    }

    fn end_of_match(&self, pattern: &OutputPattern) -> Option<usize> {
        pattern.regex.as_ref()?.shortest_match_at(&self.text, self.search_from)
    }

    fn first_match<'a>(&self, patterns: &'a [OutputPattern], meaning: Meaning) -> Option<&'a str> {
        let mut meant = patterns.iter().enumerate().filter(|(_, one)| one.meaning == meaning);
        let found = meant
            .find(|(place, one)| self.matched.contains(place) || self.end_of_match(one).is_some());
        found.map(|(_, pattern)| &*pattern.source)
    }
}

/// What the test's properties make of an outcome, if they change it.
pub fn outcome(test: &Test, outcome: &Outcome, output: &WholeOutput) -> Option<Outcome> {
    let (properties, passed) = (&test.properties, outcome.verdict == Verdict::Passed);
    // They apply to a command that exits, as a launcher does after its rank has crashed.
    let rank_crashed = outcome.verdict == Verdict::Crashed && test.command.launcher.is_external();
    if !(passed || rank_crashed || outcome.verdict == Verdict::Failed) {
        return None;
    }
    let matched = |meaning| output.first_match(&properties.patterns, meaning);
    let skipped = |pattern| {
        Outcome::skipped(test, format!("the output matched SKIP_REGULAR_EXPRESSION: {pattern}"))
    };
    if let Some(pattern) = matched(Meaning::Skip) {
        return Some(skipped(pattern));
    }
    if passed && properties.skips_on_success {
        return Some(Outcome::skipped(test, "asked for by exit code 0"));
    }

    let required = properties.patterns.iter().find(|pattern| pattern.meaning == Meaning::Pass);
    let failure = match (matched(Meaning::Fail), required) {
        (Some(pattern), _) => {
            Some(format!("the output matched FAIL_REGULAR_EXPRESSION: {pattern}"))
        }
        (None, Some(required)) if matched(Meaning::Pass).is_none() => {
            Some(format!("the output lacks PASS_REGULAR_EXPRESSION: {}", required.source))
        }
        _ => None,
    };
    let succeeded = failure.is_none() && (passed || required.is_some());
    if let Some(pattern) = matched(Meaning::SkipUnlessFailed).filter(|_| succeeded) {
        return Some(skipped(pattern));
    }
    match (succeeded, properties.will_fail) {
        (true, true) => Some(Outcome::failed("it succeeded, but has WILL_FAIL")),
        (true, false) | (false, true) => (!passed).then_some(Outcome::PASSED),
        (false, false) if passed => failure.map(Outcome::failed),
        (false, false) => failure.map(|failure| outcome.clone().with_remark(&failure)),
    }
}
