//! All that the decision about one test rests on, and no more: a fact that it cannot use is not
//! looked up.

use super::applied::Applied;
use super::expectation::Expectation;
use super::inquiry::Inquiry;
use super::{Need, Site, Test};
use crate::base::error::Result;
use crate::rules::Rules;
use crate::rules::condition::all_hold;

pub struct Facts<'a> {
    pub test: &'a Test,
    backend: String,
    pub(super) applied: Applied<'a>,
    pub(super) expectation: Option<Expectation>,
    /// Unset if the test needs no GPUs, or a rule skips it.
    pub(super) need: Option<Need>,
}

impl<'a> Facts<'a> {
    pub fn gather(test: &'a Test, rules: &'a Rules, site: &'a Site) -> Result<Self> {
        let (inquiry, name) = (Inquiry::new(test, rules, site), test.name());
        let mut holding = Vec::new();
        for rule in &rules.rules {
            if all_hold(&rule.conditions, &name, Some(&inquiry))? == Some(true) {
                holding.push(rule);
            }
        }
        let applied = Applied::merge(holding, test);
        let need = match applied.skip {
            Some(_) => None,
            None => Need::gather(test, applied.settings.need, &applied.set_env, &site.machine),
        };
        let need = need.map(|need| need.on_arch(inquiry.arch_told()));
        let expectation = Expectation::gather(test, &site.machine);
        Ok(Self { test, backend: inquiry.into_backend(), applied, expectation, need })
    }

    pub fn backend(&self) -> &str {
        &self.backend
    }
}
