//! All that the decision about one test rests on, and no more: a fact that it cannot use is not
//! looked up.

use super::applied::Applied;
use super::expectation::Expectation;
use super::inquiry::Inquiry;
use super::{Need, Site, Test, wrong_launcher};
use crate::base::error::{Result, WrongLauncher};
use crate::command::Obstacle;
use crate::rules::Rules;

pub struct Facts<'a> {
    pub test: &'a Test,
    backend: String,
    pub(super) applied: Applied<'a>,
    pub(super) expectation: Option<Expectation>,
    /// Unset if the test needs no GPUs, or a rule skips it.
    pub(super) need: Option<Need>,
    /// What stands against watching the ranks.
    pub(super) obstacle: Option<Obstacle>,
    pub(super) wrong_launcher: Option<WrongLauncher>,
}

impl<'a> Facts<'a> {
    pub fn gather(test: &'a Test, rules: &'a Rules, site: &'a Site) -> Result<Self> {
        let mut facts = Self::gather_for_case(test, rules, site)?;
        let Applied { settings, set_env, skip, .. } = &facts.applied;
        let is_wanted = skip.is_none() && settings.watch_ranks != Some(false);
        if is_wanted && test.command.launcher.is_external() {
            let command = test.command.with_variables(set_env);
            facts.obstacle = command.obstacle_to_watching(&test.env);
            facts.wrong_launcher = wrong_launcher::find(&command, &test.env);
        }
        Ok(facts)
    }

    /// For a case whose ranks report for themselves, as pytest's do. Its launch is not looked into.
    pub fn gather_for_case(test: &'a Test, rules: &'a Rules, site: &'a Site) -> Result<Self> {
        let (inquiry, name) = (Inquiry::new(test, rules, site), test.name());
        let applied = Applied::find(&rules.rules, &name, &inquiry, test.options.from_variables)?;
        let need = match applied.skip {
            Some(_) => None,
            None => Need::gather(test, applied.settings.need, &applied.set_env, &site.machine),
        };
        let need = need.map(|need| need.on_arch(inquiry.arch_told()));
        let expectation = Expectation::gather(test, &site.machine);
        Ok(Self {
            test,
            backend: inquiry.into_backend(),
            applied,
            expectation,
            need,
            obstacle: Some(Obstacle::NoJob),
            wrong_launcher: None,
        })
    }

    pub fn backend(&self) -> &str {
        &self.backend
    }
}
