//! Keeping Open MPI jobs that run side by side out of each other's way.
//!
//! Open MPI binds every small job to the same first cores, and jobs that start or end together
//! race to create and remove the user's one session folder.

use super::launchers::Launcher;
use super::line::Command;
use super::parameters::Parameters;
use crate::base::env::Env;

/// Each is one setting, under its names in Open MPI 4 and 5.
const BINDING: [&str; 2] =
    ["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"];
const SESSION_FOLDER: [&str; 2] = ["OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base"];

/// Parameters by which a user chooses those settings.
const CHOOSE_BINDING: &str = "bindto hwloc_base_binding_policy hwloc_default_binding_policy \
    hwloc_base_bind_to_core hwloc_base_bind_to_socket hwloc_base_cpu_list hwloc_base_cpu_set \
    hwloc_base_slot_list hwloc_default_cpu_list hwloc_base_use_hwthreads_as_cpus \
    hwloc_default_use_hwthread_cpus rmaps_base_cpus_per_rank rmaps_base_cpus_per_proc \
    rmaps_base_bycore rmaps_base_byslot rmaps_base_bynode rmaps_base_n_persocket \
    rmaps_ppr_n_persocket rmaps_base_pattern rmaps_ppr_pattern rmaps_rank_file_path orte_rankfile \
    rankby rmaps_base_ranking_policy rmaps_default_ranking_policy";
const CHOOSE_MAPPING: &str =
    "mapby rmaps_base_mapping_policy rmaps_base_schedule_policy rmaps_default_mapping_policy";
const CHOOSE_FOLDER: &str = "orte_tmpdir_base orte_local_tmpdir_base orte_top_session_dir \
    prte_tmpdir_base prte_local_tmpdir_base";

/// What to set for a job that has neighbours. What the user chose is left out.
#[derive(Default)]
pub struct Separation {
    pub variables: Vec<(&'static str, String)>,
    /// The variables to point at a new folder for this job alone.
    pub folder_variables: &'static [&'static str],
}

impl Command {
    /// In a container it has parameter files that we cannot see, and may lack our folders.
    pub fn may_be_open_mpi(&self) -> bool {
        matches!(self.launcher, Launcher::OpenMpi | Launcher::Mpi) && !self.launcher_in_container
    }

    /// `env` is the one that the whole command starts with.
    pub fn separation(&self, env: &Env) -> Separation {
        let (mut binding_is_chosen, mut folder_is_chosen) = (false, false);
        let mut jobs = vec![self];
        while let Some(job) = jobs.pop() {
            let parameters = Parameters::read(job, env);
            let values =
                |names: &'static str| names.split(' ').flat_map(|name| parameters.all(name));
            binding_is_chosen |= parameters.are_incomplete
                || job.has_unknown_program()
                || job.chooses_binding
                || values(CHOOSE_BINDING).next().is_some()
                || values(CHOOSE_MAPPING).any(|policy| places_ranks(&policy));
            folder_is_chosen |= values(CHOOSE_FOLDER).next().is_some();
            jobs.extend(&job.shell_jobs);
        }
        let mut separation = Separation::default();
        if !binding_is_chosen {
            separation.variables.extend(BINDING.map(|name| (name, "none".into())));
        }
        if !folder_is_chosen {
            separation.folder_variables = &SESSION_FOLDER;
        }
        separation
    }
}

/// A mapping implies a binding, unless all it does is allow more ranks than cores.
fn places_ranks(policy: &str) -> bool {
    let is_neutral = |field: &str| field.is_empty() || field.eq_ignore_ascii_case("oversubscribe");
    !policy.split(':').all(is_neutral)
}
