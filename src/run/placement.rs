//! A run's place on the machine: its GPUs, and the variables that keep it out of others' way.

use tempfile::TempDir;

use crate::base::{console, text};
use crate::command::Separation;
use crate::lease::{self, Lease, Request, Showing, Trouble};
use crate::machine::Machine;
use crate::plan::fit::Fitness;
use crate::plan::{Plan, Test};
use crate::process::Signals;

#[derive(Default)]
pub struct Placement {
    /// The leased devices, numbered as they are with no mask set.
    pub gpus: Vec<usize>,
    variables: Vec<(String, String)>,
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
        let mut placement = Self::on_machine(test, &plan.fit.outcome, machine, signals)?;
        placement.set(plan.set_env.iter().map(|(name, value)| (*name, (*value).into())));
        Ok(placement)
    }

    fn on_machine(
        test: &Test,
        fit: &Fitness,
        machine: &Machine,
        signals: &Signals,
    ) -> Result<Self, i32> {
        let mut placement = Self::default();
        if test.options.no_place || test.command.remote || test.rank.is_some() {
            return Ok(placement);
        }
        let folder = lease::folder(&test.env, machine);
        let entered = Lease::enter(&folder).map(|lease| &*placement.lease.insert(lease));
        if let Fitness::Place(request) = fit {
            let first = || request.candidates[..request.count].to_vec();
            let leased = match entered {
                _ if request.gpus.simulated || request.count == 0 => Ok(first()),
                Ok(lease) => lease.take(request, test.options.per_gpu, signals),
                Err(cause) => Err(cause.into()),
            };
            let positions = match leased {
                Ok(positions) => positions,
                Err(Trouble::Cancelled(signal)) => return Err(signal),
                Err(Trouble::Locks(cause)) => {
                    console::warn(format_args!(
                        "cannot lease GPUs in {}: {cause}",
                        folder.display()
                    ));
                    first()
                }
            };
            placement.show(request, positions, test);
        }
        if test.command.may_be_open_mpi()
            && placement.lease.as_ref().is_some_and(Lease::has_neighbours)
        {
            placement.keep_apart(test.command.separation(&test.env));
        }
        Ok(placement)
    }

    fn show(&mut self, request: &Request, mut positions: Vec<usize>, test: &Test) {
        let gpus = &request.gpus;
        self.gpus = positions.iter().map(|position| gpus.visible[*position].index).collect();
        let all = 0..gpus.visible.len();
        match request.showing {
            Showing::Only | Showing::Assigned => {}
            Showing::First if !positions.iter().copied().eq(0..request.count) => {
                let others: Vec<_> = all.filter(|position| !positions.contains(position)).collect();
                positions.extend(others);
            }
            _ => return,
        }
        self.set(gpus.confine(&positions, &test.env));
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
        self.variables.iter().map(|(name, value)| (&**name, &**value))
    }

    /// What the log says of the placement, under the command.
    pub fn log_lines(&self) -> String {
        let line =
            |(name, value)| format!("# {}\n", text::shell_line(&[format!("{name}={value}")]));
        self.variables().map(line).collect()
    }

    pub fn session_folder(&self) -> Option<&std::path::Path> {
        self.session_folder.as_ref().map(TempDir::path)
    }

    /// For ranks that live on after the test.
    pub fn keep_session_folder(&mut self) {
        let _ = self.session_folder.take().map(TempDir::keep);
    }
}
