//! The rules for the cases of one command, which differ from it in their names alone.

use super::applied::Applied;
use super::inquiry::Inquiry;
use super::{Site, Test};
use crate::base::error::Result;
use crate::cli::options::Settings;
use crate::rules::condition::{Condition, Fact, all_hold};
use crate::rules::{Rule, Rules};

pub struct CaseRules<'a> {
    inquiry: Inquiry<'a>,
    /// Those that may apply to a case.
    rules: Vec<&'a Rule>,
    /// The command's own, which its cases inherit.
    settings: Settings,
}

impl<'a> CaseRules<'a> {
    /// Each case's name begins with `prefix`.
    pub fn new(
        test: &'a Test,
        rules: &'a Rules,
        site: &'a Site,
        prefix: &str,
        settings: Settings,
    ) -> Result<Self> {
        let inquiry = Inquiry::new(test, rules, site);
        let mut possible = Vec::new();
        for rule in &rules.rules {
            let mut may_apply = true;
            for condition in &rule.conditions {
                may_apply = may_apply && may_hold(condition, prefix, &inquiry)?;
            }
            possible.extend(may_apply.then_some(rule));
        }
        Ok(Self { inquiry, rules: possible, settings })
    }

    /// Whether the cases must be known before any runs.
    pub fn may_skip(&self) -> bool {
        !self.inquiry.test.options.run_skipped
            && self.rules.iter().any(|rule| rule.actions.skip.is_some())
    }

    pub(super) fn applied_to(&self, name: &str) -> Result<Applied<'a>> {
        Applied::find(self.rules.iter().copied(), name, &self.inquiry, self.settings)
    }
}

fn may_hold(condition: &Condition, prefix: &str, inquiry: &Inquiry) -> Result<bool> {
    let may_match = |glob: &String| match glob.split_once(['*', '?']) {
        Some((opening, _)) => opening.starts_with(prefix) || prefix.starts_with(opening),
        None => glob.starts_with(prefix),
    };
    Ok(match condition {
        Condition::Globs(Fact::Test, globs) => globs.iter().any(may_match),
        Condition::NameRegexes(_) | Condition::Unless(_) => true,
        _ => all_hold(std::slice::from_ref(condition), prefix, Some(inquiry))? == Some(true),
    })
}
