//! What the rules that apply to a test, and its options, add up to.

use std::collections::BTreeMap;

use super::Test;
use super::inquiry::Inquiry;
use crate::base::error::Result;
use crate::cli::options::Settings;
use crate::rules::Rule;
use crate::rules::condition::all_hold;

#[derive(Default)]
pub struct Applied<'a> {
    pub rules: Vec<&'a Rule>,
    pub skip: Option<&'a str>,
    pub ignored_skip: Option<&'a str>,
    pub xfail: Option<&'a str>,
    pub settings: Settings,
    pub set_env: BTreeMap<&'a str, &'a str>,
}

impl<'a> Applied<'a> {
    /// Of those `candidates` that hold for `name`.
    pub fn find(
        candidates: impl IntoIterator<Item = &'a Rule>,
        name: &str,
        inquiry: &Inquiry,
        defaults: Settings,
    ) -> Result<Self> {
        let mut holding = Vec::new();
        for rule in candidates {
            if all_hold(&rule.conditions, name, Some(inquiry))? == Some(true) {
                holding.push(rule);
            }
        }
        Ok(Self::merge(holding, inquiry.test, defaults))
    }

    fn merge(rules: Vec<&'a Rule>, test: &Test, defaults: Settings) -> Self {
        let mut sum = Self { settings: defaults, ..Self::default() };
        for &Rule { actions, .. } in &rules {
            sum.skip = sum.skip.or(actions.skip.as_deref());
            sum.xfail = actions.xfail.as_deref().or(sum.xfail);
            sum.settings = actions.settings.or(sum.settings);
            sum.set_env.extend(actions.set_env.iter().map(|(name, value)| (&**name, &**value)));
        }
        sum.settings = test.options.from_flags.or(sum.settings);
        // The command line is more specific than a rule, as a flag is.
        sum.set_env.retain(|name, _| !test.command.rank_env.contains_key(*name));
        if test.options.run_skipped {
            sum.ignored_skip = sum.skip.take();
        }
        Self { rules, ..sum }
    }
}
