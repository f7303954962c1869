//! The decision: from facts and rules to a plan. `Facts::gather` does all the looking, and
//! `Plan::decide` is pure, so running and explaining share both.

mod allocation;
mod applied;
mod case_rules;
pub mod ctest;
mod expectation;
mod facts;
pub mod fit;
mod inquiry;
mod need;
mod output_rules;
pub mod properties;
pub mod rocshmem;
mod site;
pub mod test;
mod watching;
mod wrong_launcher;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::text;
use crate::cli::options::Settings;
use crate::rules::Origin;
pub use allocation::allocated_gpus;
pub use case_rules::CaseRules;
pub use facts::Facts;
use fit::{Fit, Fitness};
pub use need::Need;
pub use output_rules::OutputRules;
pub use site::Site;
pub use test::Test;
pub use watching::RankWatching;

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
    pub watching: RankWatching,
    /// What `--expect-gpus` could not check.
    expectation_caveat: Option<&'static str>,
}

impl<'a> Plan<'a> {
    pub fn decide(facts: &Facts<'a>) -> Result<Self> {
        let expectation_caveat = match &facts.expectation {
            Some(expectation) => expectation.check()?,
            None => None,
        };
        let fit = match &facts.need {
            Some(need) => Fit::decide(facts.test, need)?,
            None => Fit::default(),
        };
        let applied = &facts.applied;
        let mut plan = Self {
            rules: applied.rules.iter().map(|rule| &rule.origin).collect(),
            skip: applied.skip,
            ignored_skip: applied.ignored_skip,
            xfail: applied.xfail,
            settings: applied.settings,
            set_env: applied.set_env.clone(),
            output: OutputRules {
                whole: &facts.test.properties.patterns,
                ..OutputRules::default()
            },
            fit,
            watching: RankWatching::decide(facts.test, applied.settings, facts.obstacle),
            expectation_caveat,
        };
        if plan.reason_to_skip().is_none() {
            applied.rules.iter().try_for_each(|rule| plan.output.add(&rule.actions))?;
            if let Some(fault) = &facts.wrong_launcher {
                return Err(Error::WrongLauncher(fault.clone()));
            }
        }
        Ok(plan)
    }

    pub fn for_case(rules: &CaseRules<'a>, name: &str) -> Result<Self> {
        let applied::Applied { skip, ignored_skip, xfail, settings, .. } =
            rules.applied_to(name)?;
        Ok(Self { skip, ignored_skip, xfail, settings, ..Self::default() })
    }

    pub fn reason_to_skip(&self) -> Option<&str> {
        match &self.fit.outcome {
            Fitness::Unfit(shortage) => Some(shortage),
            _ => self.skip,
        }
    }

    /// What the test runs without knowing.
    pub fn caveat(&self) -> Option<String> {
        let of_fit = match self.fit.outcome {
            Fitness::Unchecked(why) => Some(format!("GPU fit was not checked: {why}")),
            _ => None,
        };
        let caveats = of_fit.as_deref().into_iter().chain(self.expectation_caveat);
        Some(text::join(caveats, "; ")).filter(|text| !text.is_empty())
    }

    pub fn watches_ranks(&self) -> bool {
        self.watching == RankWatching::On
    }

    pub fn why_unwatched(&self) -> Option<&'static str> {
        self.watching.why_not()
    }

    /// What to warn of, if the settings ask for watchers that this command cannot have.
    pub fn watching_warning(&self) -> Option<String> {
        let RankWatching::Refused(cause) = self.watching else { return None };
        Some(format!("the ranks cannot be watched: {cause}"))
    }

    pub fn watches_output(&self) -> bool {
        !self.output.is_empty()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.settings.timeout.filter(|timeout| !timeout.is_zero())
    }
}
