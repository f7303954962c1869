//! How many GPUs a test needs, whether it has them, and how it is to be placed on them.

use std::rc::Rc;

use super::Test;
use super::ctest::Assignment;
use super::need::{LocalGpus, Need, NeedOrigin, Supply};
use crate::base::error::{Error, MachineFault, Result};
use crate::base::text::count;
use crate::cli::options::StatedNeed;
use crate::command::Launcher;
use crate::machine::Gpus;

const RANKS_UNKNOWN: Fitness = Fitness::Unchecked("the rank count is unknown");

#[derive(Default)]
pub struct Fit {
    pub needed: Option<usize>,
    /// Unset if the decision did not take counting.
    pub available: Option<usize>,
    pub outcome: Fitness,
}

#[derive(Default)]
pub enum Fitness {
    /// It runs, with nothing to lease.
    #[default]
    Free,
    /// It runs, for lack of this knowledge.
    Unchecked(&'static str),
    Unfit(String),
    Place(GpuShare),
}

/// The part of this machine's GPUs that a test is to lease.
pub struct GpuShare {
    pub gpus: Rc<Gpus>,
    pub count: usize,
    /// The positions in `gpus.visible` that CTest chose, which must be among them.
    pub assigned: Vec<usize>,
    pub ctest: Option<Assignment>,
    /// What the rules took its architecture to be, which the lease must not contradict.
    pub arch: Option<String>,
    pub view: View,
}

/// Which GPUs a test is to see.
#[derive(Clone, Copy, PartialEq)]
pub enum View {
    OwnOnly,
    /// Its own and then the rest, where they can be reordered.
    OwnFirst,
    /// It leases those that it will take anyway.
    Unchanged,
}

impl Fit {
    pub fn decide(test: &Test, need: &Need) -> Result<Self> {
        match &need.supply {
            Supply::Remote(allocated) => Ok(Self::remote(test, need.origin, *allocated)),
            Supply::Local(local) => Self::local(test, need.origin, local),
        }
    }

    fn remote(test: &Test, origin: NeedOrigin, available: Option<usize>) -> Self {
        let needed = own_count(test, origin);
        let outcome = match (needed, available) {
            (None, _) => RANKS_UNKNOWN,
            (Some(need), Some(allocated)) if allocated < need => {
                Fitness::Unfit(shortage(test, origin, need, allocated) + " in the Slurm allocation")
            }
            _ => Fitness::Free,
        };
        Self { needed, available, outcome }
    }

    fn local(test: &Test, origin: NeedOrigin, local: &LocalGpus) -> Result<Self> {
        let (gpus, available) = (&local.gpus, local.gpus.count());
        let is_stated = matches!(origin, NeedOrigin::Stated(_));
        let ids = assigned_ids(origin, local);
        let needed = match own_count(test, origin) {
            own if ids.is_empty() => own,
            Some(stated) if is_stated => Some(stated.max(ids.len())),
            // CTest may have ranks share a GPU, and it knows better than a guess.
            _ => Some(ids.len()),
        };
        let outcome = match (needed, available) {
            (None, Some(0)) if is_stated => {
                Fitness::Unfit(format!("needs a GPU, 0 available{}", under_masks(gpus)))
            }
            (None, _) => RANKS_UNKNOWN,
            (_, None) => Fitness::Unchecked("the GPUs could not be counted"),
            _ if gpus.vendor.is_none() && !is_stated => Fitness::Unchecked("no GPU was found"),
            (Some(need), Some(visible)) if visible < need && (is_stated || ids.is_empty()) => {
                Fitness::Unfit(shortage(test, origin, need, visible) + &under_masks(gpus))
            }
            (Some(need), Some(visible)) => match (positions(&ids, visible), origin) {
                (Ok(assigned), _) => Fitness::Place(share(origin, local, need, assigned)),
                // Such ids mean something to the test alone.
                (Err(_), NeedOrigin::Ctest) => Fitness::Unchecked("CTest's ids name no GPU here"),
                (Err(error), _) => return Err(error),
            },
        };
        Ok(Self { needed, available, outcome })
    }
}

/// What the test needs by its own account.
fn own_count(test: &Test, origin: NeedOrigin) -> Option<usize> {
    match origin {
        NeedOrigin::Stated(StatedNeed::Exactly(gpus)) => Some(gpus),
        NeedOrigin::Stated(StatedNeed::RanksPerGpu(sharing)) => {
            test.ranks().map(|ranks| ranks.div_ceil(sharing.get()))
        }
        NeedOrigin::Guessed => test.ranks(),
        NeedOrigin::Ctest => None,
    }
}

/// CTest's ids, if they are what decides the test's GPUs.
fn assigned_ids(origin: NeedOrigin, local: &LocalGpus) -> Vec<&str> {
    let can_follow = local.may_set_mask || matches!(origin, NeedOrigin::Ctest);
    match &local.ctest {
        Some(assignment) if can_follow && !local.is_ctests_held => assignment.ids(),
        _ => Vec::new(),
    }
}

fn positions(ids: &[&str], visible: usize) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for id in ids {
        match id.parse() {
            Ok(position) if position < visible && !positions.contains(&position) => {
                positions.push(position);
            }
            _ => {
                let id = id.to_string();
                return Err(Error::Machine(MachineFault::BadCtestAssignment { id, visible }));
            }
        }
    }
    Ok(positions)
}

fn share(origin: NeedOrigin, local: &LocalGpus, count: usize, assigned: Vec<usize>) -> GpuShare {
    let view = match origin {
        _ if !local.may_set_mask => View::Unchanged,
        NeedOrigin::Ctest => View::Unchanged,
        NeedOrigin::Stated(StatedNeed::Exactly(_)) => View::OwnOnly,
        _ if !assigned.is_empty() => View::OwnOnly,
        _ => View::OwnFirst,
    };
    let (gpus, ctest, arch) = (local.gpus.clone(), local.ctest.clone(), local.arch.clone());
    GpuShare { gpus, count, assigned, ctest, arch, view }
}

fn shortage(test: &Test, origin: NeedOrigin, need: usize, available: usize) -> String {
    match (origin, test.command.launcher) {
        (NeedOrigin::Stated(_), _) => {
            format!("needs {}, only {available} available", count(need, "GPU"))
        }
        (_, Launcher::Slr) => format!("SLR requires {need} GPUs, only {available} available"),
        _ => format!("{need} ranks required but only {available} GPUs available"),
    }
}

fn under_masks(gpus: &Gpus) -> String {
    gpus.hiding_masks().map(|masks| format!(" under {masks}")).unwrap_or_default()
}
