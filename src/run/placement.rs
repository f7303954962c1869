//! A run's place on the machine: its GPUs, and the variables that keep it out of others' way.

use std::io;

use tempfile::TempDir;

use crate::base::{console, sort, text};
use crate::command::Separation;
use crate::lease::{self, Candidate, Lease, LeaseError, Request};
use crate::machine::Machine;
use crate::plan::ctest::{self, Assignment};
use crate::plan::fit::{Fitness, GpuShare, View};
use crate::plan::{Plan, Test};
use crate::process::Signals;

#[derive(Default)]
pub struct Placement {
    /// The leased devices, numbered as they are with no mask set.
    pub gpus: Vec<usize>,
    variables: Vec<(String, String)>,
    /// For the log.
    remark: Option<String>,
    lease: Option<Lease>,
    session_folder: Option<TempDir>,
}

impl Placement {
    /// Fails, with the signal, only if the run is cancelled while it waits.
    pub fn take(
        test: &Test,
        plan: &Plan,
        machine: &Machine,
        signals: &Signals,
    ) -> Result<Self, i32> {
        let mut placement = Self::default();
        if !test.options.no_place && !test.command.remote && test.rank.is_none() {
            let mut lease = Lease::enter(&lease::folder(&test.env, machine));
            if let Fitness::Place(share) = &plan.fit.outcome {
                placement.take_gpus(share, &mut lease, test, machine, signals)?;
            }
            placement.lease = lease.ok();
            if test.command.may_be_open_mpi()
                && placement.lease.as_ref().is_some_and(Lease::has_neighbours)
            {
                let mut env = test.env.clone();
                plan.set_env.iter().for_each(|(name, value)| env.set(name, value));
                placement.keep_apart(test.command.separation(&env));
            }
        }
        placement.set(plan.set_env.iter().map(|(name, value)| (*name, (*value).into())));
        Ok(placement)
    }

    fn take_gpus(
        &mut self,
        share: &GpuShare,
        lease: &mut io::Result<Lease>,
        test: &Test,
        machine: &Machine,
        signals: &Signals,
    ) -> Result<(), i32> {
        let gpus = &share.gpus;
        let view = match share.view {
            View::OwnFirst if !gpus.can_reorder() => View::Unchanged,
            view => view,
        };
        // CTest's ids and a test's own mask count in the runtime's order, so that has to stay.
        let may_set_order = share.view != View::Unchanged && share.ctest.is_none();
        let order = may_set_order.then(|| gpus.order_variable()).flatten();
        let request = request(share, view, order.is_some());
        let first = || request.candidates[..share.count].iter().map(|one| one.position).collect();
        let give_up = |cause: &io::Error| {
            let folder = lease::folder(&test.env, machine);
            console::warn(format_args!("cannot lease GPUs in {}: {cause}", folder.display()));
            first()
        };
        let positions: Vec<usize> = match lease {
            _ if gpus.simulated || share.count == 0 => first(),
            Err(cause) => give_up(cause),
            Ok(lease) => match lease.take(&request, test.options.per_gpu, &test.env, signals) {
                Ok(positions) => positions,
                Err(LeaseError::Cancelled(signal)) => return Err(signal),
                Err(LeaseError::Locks(cause)) => give_up(&cause),
            },
        };
        self.gpus = positions.iter().map(|position| gpus.visible[*position].index).collect();
        self.remark = remark(share);
        self.set(order);
        let mut assignment = share.ctest.clone();
        if let Some(shown) = positions_to_show(share, view, positions) {
            self.set(gpus.confine(&shown, &test.env));
            assignment = assignment.map(|assignment| assignment.renumbered(&shown));
            self.variables.extend(assignment.iter().flat_map(Assignment::variables));
        }
        if let (Ok(lease), Some(assignment)) = (lease, assignment) {
            lease.announce_assignment(&assignment.name());
        }
        Ok(())
    }

    fn keep_apart(&mut self, Separation { variables, folder_variables }: Separation) {
        self.set(variables);
        if !folder_variables.is_empty()
            && let Ok(folder) = TempDir::with_prefix("rankshim.")
        {
            let path = folder.path().display().to_string();
            self.set(folder_variables.iter().map(|name| (*name, path.clone())));
            self.session_folder = Some(folder);
        }
    }

    fn set<'a>(&mut self, variables: impl IntoIterator<Item = (&'a str, String)>) {
        self.variables.extend(variables.into_iter().map(|(name, value)| (name.into(), value)));
    }

    /// What to set for the test.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let variables = self.variables.iter().map(|(name, value)| (&**name, &**value));
        variables.chain(self.lease.as_ref().and_then(Lease::variable))
    }

    /// What the log says of the placement, under the command.
    pub fn log_lines(&self) -> String {
        let settings = self.variables.iter().map(|(name, value)| format!("{name}={value}"));
        let settings = settings.map(|setting| text::shell_line(&[setting]));
        settings.chain(self.remark.clone()).map(|line| format!("# {line}\n")).collect()
    }

    pub fn session_folder(&self) -> Option<&std::path::Path> {
        self.session_folder.as_ref().map(TempDir::path)
    }

    /// For ranks that live on after the test.
    pub fn keep_session_folder(&mut self) {
        let _ = self.session_folder.take().map(TempDir::keep);
    }
}

/// What CTest assigned comes first. A test whose view is unchanged will use the first it is given.
fn request(share: &GpuShare, view: View, with_order_variable: bool) -> Request {
    let mut positions = share.gpus.positions_starting_with(&share.assigned);
    if view == View::Unchanged || share.assigned.len() == share.count {
        positions.truncate(share.count);
    } else if share.arch.is_some() {
        let suits =
            |at: &usize| share.assigned.contains(at) || share.gpus.arch_at(*at) == share.arch;
        let suitable = positions.iter().filter(|at| suits(at)).count();
        sort::by_key(&mut positions, |at| !suits(at));
        positions.truncate(suitable.max(share.count));
    }
    let candidate = |position| Candidate {
        position,
        hardware: share.gpus.hardware_at(position, with_order_variable),
        is_required: share.assigned.contains(&position),
    };
    Request { candidates: positions.into_iter().map(candidate).collect(), count: share.count }
}

/// The GPUs that the test is to see, in the order in which it will number them. `None` if its mask
/// stays as it is.
fn positions_to_show(share: &GpuShare, view: View, mut leased: Vec<usize>) -> Option<Vec<usize>> {
    match view {
        View::OwnOnly if share.gpus.follows_mask_order() => {}
        View::OwnOnly => leased.sort_unstable(),
        View::OwnFirst if !leased.iter().copied().eq(0..share.count) => {
            leased = share.gpus.positions_starting_with(&leased);
        }
        _ => return None,
    }
    Some(leased)
}

fn remark(share: &GpuShare) -> Option<String> {
    let assigned = || format!("CTest assigned {}", text::count(share.assigned.len(), "GPU"));
    match share.view {
        _ if share.assigned.is_empty() => None,
        View::Unchanged => Some(format!("{}, but the test {}", assigned(), ctest::NO_NEED_ADVICE)),
        _ if share.count > share.assigned.len() => {
            Some(format!("{}; the test needs {}, so it has more", assigned(), share.count))
        }
        _ => None,
    }
}
