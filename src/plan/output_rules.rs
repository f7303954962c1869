//! The patterns that a test's output is held against.

use super::properties::OutputPattern;
use crate::base::error::Result;
use crate::rules::Actions;
use crate::rules::pattern::{Matcher, Pattern};

#[derive(Default)]
pub struct OutputRules<'a> {
    pub fail: Vec<&'a Matcher>,
    pub skip: Vec<&'a Matcher>,
    /// Each with its source, by which a failure names it.
    pub require: Vec<(&'a str, &'a Matcher)>,
    /// CTest's, for the output as a whole.
    pub whole: &'a [OutputPattern],
}

impl<'a> OutputRules<'a> {
    /// Compiles the patterns of a rule that applies.
    pub fn add(&mut self, actions: &'a Actions) -> Result<()> {
        let compile = |patterns: &'a [Pattern]| {
            patterns.iter().map(Pattern::matcher).collect::<Result<Vec<_>>>()
        };
        self.fail.extend(compile(&actions.fail_on_output)?);
        self.skip.extend(compile(&actions.skip_on_output)?);
        let sources = actions.require_output.iter().map(|pattern| &*pattern.source);
        self.require.extend(sources.zip(compile(&actions.require_output)?));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.fail.is_empty()
            && self.skip.is_empty()
            && self.require.is_empty()
            && self.whole.is_empty()
    }
}
