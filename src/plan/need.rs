//! The facts about a test that uses GPUs: why we think so, and what there is for it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Test;
use super::allocation::allocated_gpus;
use super::ctest::Assignment;
use super::rocshmem::counts_in_name;
use crate::cli::options::StatedNeed;
use crate::command::Launcher;
use crate::lease;
use crate::machine::{Gpus, Machine};

pub struct Need {
    pub(super) origin: NeedOrigin,
    pub(super) supply: Supply,
}

#[derive(Clone, Copy)]
pub(super) enum NeedOrigin {
    Stated(StatedNeed),
    /// One GPU a rank.
    Guessed,
    /// The test says nothing, but CTest assigned it GPUs.
    Ctest,
}

pub(super) enum Supply {
    /// The GPUs of the Slurm allocation, if known.
    Remote(Option<usize>),
    Local(LocalGpus),
}

pub(super) struct LocalGpus {
    /// As the ranks will see them.
    pub gpus: Rc<Gpus>,
    /// Whether a mask of ours would reach the ranks.
    pub may_set_mask: bool,
    pub ctest: Option<Assignment>,
    /// Whether an outer rankshim holds what CTest assigned, for its inner runs to share.
    pub is_ctests_held: bool,
    /// What the rules took the test's architecture to be.
    pub arch: Option<String>,
}

impl Need {
    pub fn gather(
        test: &Test,
        stated: Option<StatedNeed>,
        set_env: &BTreeMap<&str, &str>,
        machine: &Machine,
    ) -> Option<Self> {
        if test.rank.is_some() {
            return None;
        }
        let guessed = || Self::is_guessed(test).then_some(NeedOrigin::Guessed);
        let own = stated.map(NeedOrigin::Stated).or_else(guessed);
        if test.command.remote {
            return Some(Self { origin: own?, supply: Supply::Remote(allocated_gpus(&test.env)) });
        }
        let ctest = Assignment::read(&test.env);
        let is_held =
            |ctest: &Assignment| lease::holds_assignment(&test.env, machine, &ctest.name());
        let is_ctests_held = ctest.as_ref().is_some_and(is_held);
        let origin = own.or((ctest.is_some() && !is_ctests_held).then_some(NeedOrigin::Ctest))?;

        let mut rank_env = test.command.env.clone();
        for (name, value) in set_env {
            rank_env.set(name, value);
        }
        let gpus = machine.gpus(&rank_env, test.options.vendor);
        let has_own_mask = gpus.mask_variables().iter().any(|name| {
            test.command.rank_env.contains_key(*name)
                || set_env.contains_key(name)
                || rank_env.raw(name) != test.env.raw(name)
        });
        let may_set_mask = !has_own_mask && !rank_env.is_cleared();
        let local = LocalGpus { gpus, may_set_mask, ctest, is_ctests_held, arch: None };
        Some(Self { origin, supply: Supply::Local(local) })
    }

    pub(super) fn on_arch(mut self, arch: Option<&str>) -> Self {
        if let Supply::Local(local) = &mut self.supply {
            local.arch = arch.map(String::from);
        }
        self
    }

    /// Whether to assume one GPU a rank. Any other MPI test may use no GPU at all.
    pub fn is_guessed(test: &Test) -> bool {
        let names_a_count = || counts_in_name(&test.name()).any(|(_, rest)| rest.starts_with('_'));
        test.uses_gpus
            || test.command.launcher == Launcher::Slr
            || test.command.executable_name().is_some_and(|name| name.contains("rocshmem"))
            || (names_a_count() && test.is_rocshmems())
    }
}
