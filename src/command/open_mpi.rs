//! Keeping Open MPI jobs that run side by side out of each other's way.
//!
//! Open MPI binds every small job to the same first cores, and jobs that start or end together
//! race to create and remove the user's one session folder.

use std::path::PathBuf;

use super::{Command, Launcher};
use crate::base::env::Env;
use crate::base::text;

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

/// What to set for a job that has neighbours. What the user chose is left out.
#[derive(Default)]
pub struct Separation {
    pub variables: Vec<(&'static str, String)>,
    /// The variables to point at a new folder for this job alone.
    pub folder_variables: &'static [&'static str],
}

impl Command {
    pub fn may_be_open_mpi(&self) -> bool {
        matches!(self.launcher, Launcher::OpenMpi | Launcher::Mpi)
    }

    /// `env` is the one that the whole command starts with.
    pub fn separation(&self, env: &Env) -> Separation {
        let files = parameter_files(self, env);
        let in_files =
            text::join(files.filter_map(|file| std::fs::read_to_string(file).ok()), "\n");
        let is_chosen = |name: &&str| {
            let in_variable = |prefix| self.env.get(&format!("{prefix}_MCA_{name}")).is_some();
            ["OMPI", "PRTE"].into_iter().any(in_variable)
                || self.parameters.iter().any(|given| given == name)
                || text::content_lines(&in_files)
                    .any(|line| line.split('=').next().map(str::trim) == Some(name))
        };
        let mut separation = Separation::default();
        if !self.chooses_binding && !CHOOSE_BINDING.iter().any(is_chosen) {
            separation.variables.extend(BINDING.map(|name| (name, "none".into())));
        }
        if !CHOOSE_FOLDER.iter().any(is_chosen) {
            separation.folder_variables = &SESSION_FOLDER;
        }
        separation
    }
}

/// The user's and the site's parameter files, which a variable of ours would override.
fn parameter_files(command: &Command, env: &Env) -> impl Iterator<Item = PathBuf> + use<> {
    let home = env.get("HOME").map(PathBuf::from);
    let own = [".openmpi/mca-params.conf", ".prte/mca-params.conf"]
        .map(|file| Some(home.as_ref()?.join(file)));
    let launcher = command.launcher_file(env);
    let prefix = launcher.as_deref().and_then(|file| file.ancestors().nth(2));
    let site = ["etc/openmpi-mca-params.conf", "etc/prte-mca-params.conf"]
        .map(|file| Some(prefix?.join(file)));
    let packaged = prefix
        .filter(|prefix| *prefix == "/usr")
        .map(|_| "/etc/openmpi/openmpi-mca-params.conf".into());
    own.into_iter().chain(site).chain([packaged]).flatten()
}
