//! What a test's output showed.

use std::collections::BTreeSet;

use super::as_ctest::WholeOutput;
use crate::base::{colour, text};
use crate::plan::OutputRules;
use crate::rules::pattern::Matcher;

/// How much of the output's end is kept, to find a launcher's complaint in.
const TAIL: usize = 32 << 10;

#[derive(Default)]
pub struct Findings {
    pub(super) failing_line: Option<String>,
    pub(super) skipping_line: Option<String>,
    /// The places in `OutputRules::require` of the patterns that have matched.
    required_and_seen: BTreeSet<usize>,
    pub(super) whole: WholeOutput,
    tail: Vec<u8>,
}

impl Findings {
    /// Holds whole lines against the rules.
    pub fn inspect(&mut self, lines: &[u8], rules: &OutputRules) {
        if !rules.whole.is_empty() {
            self.whole.add(lines, rules.whole);
        }
        let lines = &colour::strip(lines);
        let search = |found: &mut Option<String>, matchers: &[&Matcher]| {
            if found.is_none() {
                let line = matchers.iter().find_map(|matcher| matcher.find_line(lines));
                *found = line.map(|line| text::excerpt(&String::from_utf8_lossy(line), 200));
            }
        };
        search(&mut self.failing_line, &rules.fail);
        search(&mut self.skipping_line, &rules.skip);
        for (place, (_, matcher)) in rules.require.iter().enumerate() {
            if !self.required_and_seen.contains(&place) && matcher.find_line(lines).is_some() {
                self.required_and_seen.insert(place);
            }
        }
    }

    pub fn keep_tail(&mut self, bytes: &[u8]) {
        if self.tail.len() > 2 * TAIL {
            self.tail.drain(..self.tail.len() - TAIL);
        }
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL)..]);
    }

    /// The end of the output, as a reader sees it.
    pub(super) fn tail(&self) -> Vec<u8> {
        colour::strip(&self.tail).into_owned()
    }

    /// The first required pattern that no line has matched.
    pub(super) fn missing<'a>(&self, rules: &OutputRules<'a>) -> Option<&'a str> {
        let mut patterns = rules.require.iter().enumerate();
        patterns.find(|(place, _)| !self.required_and_seen.contains(place)).map(|(_, rule)| rule.0)
    }
}
