//! How many GPUs a test needs, whether it has them, and how it is to be placed on them.

use std::collections::BTreeMap;

use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::base::text::count;
use crate::cli::options::StatedNeed;
use crate::command::{Allocation, Launcher, sum};
use crate::lease::{Request, Showing};
use crate::machine::Gpus;
use crate::plan::rocshmem::counts_in_name;
use crate::plan::{Facts, Test};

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
    Place(Request),
}

/// `--expect-gpus`, which is about the machine and so ignores masks on the command line.
pub fn check_expectation(facts: &Facts) -> Result<()> {
    let test = facts.test;
    let Some(expected) = test.options.expect_gpus.filter(|_| test.rank.is_none()) else {
        return Ok(());
    };
    let (usable, masks) = match allocated_gpus(&test.env).filter(|_| test.command.remote) {
        Some(allocated) => (Some(allocated), String::new()),
        None => {
            let gpus = facts.gpus_under(&test.env);
            (gpus.count(), under_masks(&gpus))
        }
    };
    let found = match usable {
        Some(usable) if usable >= expected => return Ok(()),
        Some(usable) => format!("found {usable}{masks}"),
        None => "they could not be counted".into(),
    };
    Err(Error::Machine(format!(
        "expected {} (--expect-gpus), but {found}",
        count(expected, "usable GPU")
    )))
}

pub fn check(
    facts: &Facts,
    stated: Option<StatedNeed>,
    set_env: &BTreeMap<&str, &str>,
) -> Result<Fit> {
    let test = facts.test;
    let assigned = ctest_assignment(&test.env)
        .filter(|_| !test.command.remote && !facts.assignment_is_taken());
    if test.rank.is_some() || (assigned.is_none() && stated.is_none() && !is_guessed(test)) {
        return Ok(Fit::default());
    }
    let needed = match (&assigned, stated) {
        (Some(ids), _) => Some(ids.len()),
        (_, Some(StatedNeed::Exactly(gpus))) => Some(gpus),
        (_, Some(StatedNeed::RanksPerGpu(sharing))) => {
            test.ranks().map(|r| r.div_ceil(sharing.get()))
        }
        (_, None) => test.ranks(),
    };
    let Some(need) = needed else {
        let has_none = stated.is_some() && !test.command.remote && facts.gpus().count() == Some(0);
        let outcome = match has_none {
            true => {
                Fitness::Unfit(format!("needs a GPU, 0 available{}", under_masks(facts.gpus())))
            }
            false => Fitness::Unchecked("the rank count is unknown"),
        };
        return Ok(Fit { outcome, ..Fit::default() });
    };
    let shortage = |available| shortage(test, stated.is_some(), need, available);
    if test.command.remote {
        let available = allocated_gpus(&test.env);
        let unfit = |allocated| Fitness::Unfit(shortage(allocated) + " in the Slurm allocation");
        let outcome = available.filter(|allocated| *allocated < need).map_or(Fitness::Free, unfit);
        return Ok(Fit { needed, available, outcome });
    }

    let mut rank_env = test.command.env.clone();
    for (name, value) in set_env {
        rank_env.set(name, value);
    }
    let gpus = facts.gpus_under(&rank_env);
    let available = gpus.count();
    let has_own_mask = gpus.mask_variables().iter().any(|name| {
        test.command.rank_env.contains_key(*name)
            || set_env.contains_key(name)
            || rank_env.raw(name) != test.env.raw(name)
    });
    let is_placeable = !has_own_mask && !rank_env.is_cleared();
    let outcome = match (available, assigned.filter(|_| is_placeable)) {
        (None, _) => Fitness::Unchecked("the GPUs could not be counted"),
        (Some(_), _) if gpus.vendor.is_none() && stated.is_none() => {
            Fitness::Unchecked("no GPU was found")
        }
        (Some(visible), Some(ids)) => {
            let candidates = ids.iter().map(|id| position(id, visible)).collect::<Result<_>>()?;
            Fitness::Place(Request { gpus, candidates, count: need, showing: Showing::Assigned })
        }
        (Some(visible), None) if visible < need => {
            Fitness::Unfit(shortage(visible) + &under_masks(&gpus))
        }
        (Some(visible), None) => {
            let showing = match stated {
                Some(StatedNeed::Exactly(_)) if is_placeable => Showing::Only,
                _ if is_placeable && gpus.can_reorder() => Showing::First,
                _ => Showing::AsTheyAre,
            };
            let choice = if showing == Showing::AsTheyAre { need } else { visible };
            Fitness::Place(Request {
                gpus,
                candidates: (0..choice).collect(),
                count: need,
                showing,
            })
        }
    };
    Ok(Fit { needed, available, outcome })
}

/// Whether to assume one GPU a rank. Any other MPI test may use no GPU at all.
fn is_guessed(test: &Test) -> bool {
    test.uses_gpus
        || test.command.launcher == Launcher::Slr
        || test.command.executable_name().is_some_and(|name| name.contains("rocshmem"))
        || (counts_in_name(&test.name()).any(|(_, rest)| rest.starts_with('_'))
            && test.is_rocshmems())
}

fn shortage(test: &Test, is_stated: bool, need: usize, available: usize) -> String {
    match test.command.launcher {
        _ if is_stated => format!("needs {}, only {available} available", count(need, "GPU")),
        Launcher::Slr => format!("SLR requires {need} GPUs, only {available} available"),
        _ => format!("{need} ranks required but only {available} GPUs available"),
    }
}

fn under_masks(gpus: &Gpus) -> String {
    gpus.hiding_masks().map(|masks| format!(" under {masks}")).unwrap_or_default()
}

/// The distinct ids that CTest assigned from a resource named `gpus`, if any.
fn ctest_assignment(env: &Env) -> Option<Vec<String>> {
    let groups = 0..env.number("CTEST_RESOURCE_GROUP_COUNT")?;
    let groups = groups.take_while(|group| {
        env.raw(format!("CTEST_RESOURCE_GROUP_{group}")).is_some()
            || env.raw(format!("CTEST_RESOURCE_GROUP_{group}_GPUS")).is_some()
    });
    let mut ids = Vec::new();
    for group in groups.filter_map(|group| env.text(&format!("CTEST_RESOURCE_GROUP_{group}_GPUS")))
    {
        // `id:0,slots:1;id:3,slots:1`
        for id in group.split([';', ',']).filter_map(|field| field.strip_prefix("id:")) {
            if !ids.iter().any(|known| known == id) {
                ids.push(id.to_owned());
            }
        }
    }
    Some(ids).filter(|ids| !ids.is_empty())
}

fn position(id: &str, visible: usize) -> Result<usize> {
    id.parse().ok().filter(|position| *position < visible).ok_or_else(|| {
        Error::Machine(format!(
            "CTest assigned GPU {id:?}, but this test sees {}; write the spec file with --resource-spec",
            count(visible, "GPU")
        ))
    })
}

/// The GPUs of the Slurm job that we run inside.
pub fn allocated_gpus(env: &Env) -> Option<usize> {
    // `8`, or by type: `mi300x:4,mi250:4`.
    let stated =
        |name| sum(env.text(name)?.split(',').map(|entry| entry.rsplit(':').next()?.parse().ok()));
    stated("SLURM_GPUS")
        .or_else(|| stated("SLURM_GPUS_PER_NODE")?.checked_mul(Allocation(env).slurm_nodes()?))
}
