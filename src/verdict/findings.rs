//! What a test's output showed.

use crate::base::text;
use crate::plan::Plan;
use crate::rules::pattern::Matcher;

/// How much of the output's end is kept, to find a launcher's complaint in.
const TAIL: usize = 32 << 10;

#[derive(Default)]
pub struct Findings {
    pub failing_line: Option<String>,
    pub skipping_line: Option<String>,
    pub tail: Vec<u8>,
}

impl Findings {
    pub fn inspect(&mut self, lines: &[u8], plan: &Plan) {
        let search = |found: &mut Option<String>, matchers: &[&Matcher]| {
            if found.is_none() {
                let line = matchers.iter().find_map(|matcher| matcher.find_line(lines));
                *found = line.map(|line| text::excerpt(&String::from_utf8_lossy(line), 200));
            }
        };
        search(&mut self.failing_line, &plan.fail_on_output);
        search(&mut self.skipping_line, &plan.skip_on_output);
    }

    pub fn keep_tail(&mut self, bytes: &[u8]) {
        if self.tail.len() > 2 * TAIL {
            self.tail.drain(..self.tail.len() - TAIL);
        }
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL)..]);
    }
}
