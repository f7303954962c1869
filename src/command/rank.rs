//! Telling from a process's variables which rank it is.

use crate::base::env::Env;

/// Each launcher's variables for the rank and the job's size. An outer launcher's variables are
/// inherited, so the batch systems come last.
const VARIABLES: [(&str, Option<&str>); 9] = [
    ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    ("PMI_RANK", Some("PMI_SIZE")),
    ("RANK", Some("WORLD_SIZE")),
    ("PMIX_RANK", None),
    ("PALS_RANKID", None),
    ("ALPS_APP_PE", None),
    ("JSM_NAMESPACE_RANK", Some("JSM_NAMESPACE_SIZE")),
    ("FLUX_TASK_RANK", Some("FLUX_JOB_SIZE")),
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no step.
    ("SLURM_PROCID", Some("SLURM_STEP_NUM_TASKS")),
];

#[derive(Clone, Copy)]
pub struct OneOfMany {
    pub rank: usize,
    pub size: usize,
}

/// Whether a launcher started this process as one rank of several.
pub fn one_of_many(env: &Env) -> Option<OneOfMany> {
    let innermost = VARIABLES.iter().find_map(|(rank, size)| {
        Some(OneOfMany { size: env.number((*size)?)?, rank: env.number(rank)? })
    });
    innermost.filter(|job| job.size > 1)
}

pub fn own(env: &Env) -> Option<usize> {
    VARIABLES.iter().find_map(|(rank, _)| env.number(rank))
}

/// The rank of a descendant, from its NUL-separated environment. What it merely inherited from us
/// makes it no rank.
pub fn rank_in(environ: &[u8]) -> Option<usize> {
    VARIABLES.iter().find_map(|(name, _)| {
        let mut entries = environ.split(|byte| *byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        super::grammar::number(value?).filter(|rank| Env::default().number(name) != Some(*rank))
    })
}
