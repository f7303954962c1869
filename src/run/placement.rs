//! A run's place on the machine: its GPUs, and the variables that keep it out of others' way.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::base::{console, text};
use crate::command::Launcher;
use crate::lease::{self, Lease, Trouble};
use crate::machine::{Machine, Variables};
use crate::plan::facts::Test;
use crate::plan::fit::{Outcome, Request, Showing};
use crate::process::Signals;

/// Each is one setting, under its names in Open MPI 4 and 5.
const BINDING: [&str; 2] =
    ["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"];
const SESSION_FOLDER: [&str; 2] = ["OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base"];

/// Parameters by which a user chooses those settings.
const CHOOSE_BINDING: [&str; 7] = [
    "hwloc_base_binding_policy",
    "hwloc_default_binding_policy",
    "hwloc_base_cpu_list",
    "hwloc_base_cpu_set",
    "hwloc_default_cpu_list",
    "rmaps_base_cpus_per_rank",
    "rmaps_rank_file_path",
];
const CHOOSE_FOLDER: [&str; 5] = [
    "orte_tmpdir_base",
    "orte_local_tmpdir_base",
    "orte_top_session_dir",
    "prte_tmpdir_base",
    "prte_local_tmpdir_base",
];

#[derive(Default)]
pub struct Placement {
    /// The leased devices, numbered as they are with no mask set.
    pub gpus: Vec<usize>,
    pub variables: Variables,
    lease: Option<Lease>,
    session_folder: Option<TempDir>,
}

impl Placement {
    /// Fails, with the signal, only if the run is cancelled while it waits.
    pub fn take(
        test: &Test,
        fit: &Outcome,
        machine: &Machine,
        signals: &Signals,
    ) -> Result<Self, i32> {
        let mut placement = Self::default();
        if test.options.no_place || test.command.remote || test.rank.is_some() {
            return Ok(placement);
        }
        let folder = lease::folder(&test.env, machine);
        let entered = Lease::enter(&folder).map(|lease| &*placement.lease.insert(lease));
        if let Outcome::Place(request) = fit {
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
        let may_be_open_mpi = matches!(test.command.launcher, Launcher::OpenMpi | Launcher::Mpi);
        if may_be_open_mpi && placement.lease.as_ref().is_some_and(Lease::has_neighbours) {
            placement.avoid_neighbours(test);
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
        self.variables = gpus.confine(&positions, &test.env);
    }

    /// Open MPI binds every small job to the same first cores, and jobs that start or end together
    /// race to create and remove the user's one session folder.
    fn avoid_neighbours(&mut self, test: &Test) {
        let in_files = text::join(
            parameter_files(test).filter_map(|file| std::fs::read_to_string(file).ok()),
            "\n",
        );
        let is_chosen = |name: &&str| {
            let in_variable =
                |prefix| test.command.env.get(&format!("{prefix}_MCA_{name}")).is_some();
            ["OMPI", "PRTE"].into_iter().any(in_variable)
                || test.command.parameters.iter().any(|given| given == name)
                || text::content_lines(&in_files)
                    .any(|line| line.split('=').next().map(str::trim) == Some(name))
        };
        if !test.command.chooses_binding && !CHOOSE_BINDING.iter().any(is_chosen) {
            self.variables.extend(BINDING.map(|name| (name, "none".into())));
        }
        if !CHOOSE_FOLDER.iter().any(is_chosen)
            && let Ok(folder) = TempDir::with_prefix("rankshim.")
        {
            self.variables
                .extend(SESSION_FOLDER.map(|name| (name, folder.path().display().to_string())));
            self.session_folder = Some(folder);
        }
    }

    pub fn session_folder(&self) -> Option<&std::path::Path> {
        self.session_folder.as_ref().map(TempDir::path)
    }

    /// For ranks that live on after the test.
    pub fn keep_session_folder(&mut self) {
        let _ = self.session_folder.take().map(TempDir::keep);
    }
}

/// The user's and the site's parameter files, which a variable of ours would override.
fn parameter_files(test: &Test) -> impl Iterator<Item = PathBuf> {
    let home = test.env.get("HOME").map(PathBuf::from);
    let own = [".openmpi/mca-params.conf", ".prte/mca-params.conf"]
        .map(|file| Some(home.as_ref()?.join(file)));
    let launcher = test.command.launcher_file(&test.env);
    let prefix = launcher.as_deref().and_then(|file| file.ancestors().nth(2));
    let site = ["etc/openmpi-mca-params.conf", "etc/prte-mca-params.conf"]
        .map(|file| Some(prefix?.join(file)));
    let packaged = prefix
        .filter(|prefix| *prefix == "/usr")
        .map(|_| "/etc/openmpi/openmpi-mca-params.conf".into());
    own.into_iter().chain(site).chain([packaged]).flatten()
}
