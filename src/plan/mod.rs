//! The decision: from facts and rules to a plan. It changes nothing, so running and explaining
//! share it.

mod facts;
pub mod fit;
mod output_rules;
pub mod rocshmem;
mod site;
pub mod test;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::error::Result;
use crate::cli::options::Settings;
use crate::rules::Origin;
use crate::rules::condition::all_hold;
pub use facts::Facts;
use fit::{Fit, Fitness};
pub use output_rules::OutputRules;
pub use site::Site;
pub use test::Test;

#[derive(Default)]
pub struct Plan<'a> {
    /// The rules that apply.
    pub rules: Vec<&'a Origin>,
    pub skip: Option<&'a str>,
    /// The skip that `--run-skipped` set aside.
    pub ignored_skip: Option<&'a str>,
    pub xfail: Option<&'a str>,
    pub settings: Settings,
    pub set_env: BTreeMap<&'a str, &'a str>,
    pub output: OutputRules<'a>,
    pub fit: Fit,
}

impl<'a> Plan<'a> {
    pub fn decide(facts: &Facts<'a>) -> Result<Self> {
        fit::check_expectation(facts)?;
        let (test, name) = (facts.test, facts.test.name());
        let mut plan = Self { settings: test.options.from_variables, ..Self::default() };
        let mut applied = Vec::new();
        for rule in &facts.rules.rules {
            if all_hold(&rule.conditions, &name, Some(facts))? != Some(true) {
                continue;
            }
            let actions = &rule.actions;
            plan.rules.push(&rule.origin);
            plan.skip = plan.skip.or(actions.skip.as_deref());
            plan.xfail = actions.xfail.as_deref().or(plan.xfail);
            plan.settings = actions.settings.or(plan.settings);
            plan.set_env.extend(actions.set_env.iter().map(|(name, value)| (&**name, &**value)));
            applied.push(actions);
        }
        plan.settings = test.options.from_flags.or(plan.settings);
        // The command line is more specific than a rule, as a flag is.
        plan.set_env.retain(|name, _| !test.command.rank_env.contains_key(*name));
        if test.options.run_skipped {
            plan.ignored_skip = plan.skip.take();
        }
        if plan.skip.is_none() {
            plan.fit = fit::check(facts, plan.settings.need, &plan.set_env)?;
        }
        if plan.reason_to_skip().is_none() {
            applied.into_iter().try_for_each(|actions| plan.output.add(actions))?;
        }
        Ok(plan)
    }

    pub fn reason_to_skip(&self) -> Option<&str> {
        match &self.fit.outcome {
            Fitness::Unfit(shortage) => Some(shortage),
            _ => self.skip,
        }
    }

    /// Why the test runs without knowing whether it fits.
    pub fn caveat(&self) -> Option<String> {
        match self.fit.outcome {
            Fitness::Unchecked(why) => Some(format!("GPU fit was not checked: {why}")),
            _ => None,
        }
    }

    pub fn watches_output(&self) -> bool {
        !self.output.is_empty()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.settings.timeout.filter(|timeout| !timeout.is_zero())
    }
}
