//! Telling from a process's variables which rank it is.

use std::fs;

use crate::base::env::Env;
use crate::base::sys;

/// A launcher's variables.
struct Source {
    rank: &'static str,
    size: Option<&'static str>,
    /// One that only this launcher sets, where others set `rank` too.
    own: Option<&'static str>,
}

const fn source(rank: &'static str, size: Option<&'static str>) -> Source {
    Source { rank, size, own: None }
}

/// An outer launcher's variables are inherited, so the batch systems come last.
const SOURCES: [Source; 10] = [
    source("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    Source { rank: "PMI_RANK", size: Some("PMI_SIZE"), own: Some("MPI_LOCALRANKID") },
    Source { rank: "RANK", size: Some("WORLD_SIZE"), own: Some("LOCAL_RANK") },
    source("HOROVOD_RANK", Some("HOROVOD_SIZE")),
    source("PMIX_RANK", None),
    source("PALS_RANKID", None),
    source("ALPS_APP_PE", None),
    source("JSM_NAMESPACE_RANK", Some("JSM_NAMESPACE_SIZE")),
    source("FLUX_TASK_RANK", Some("FLUX_JOB_SIZE")),
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no step.
    source("SLURM_PROCID", Some("SLURM_STEP_NUM_TASKS")),
];

#[derive(Clone, Copy)]
pub struct OneOfMany {
    pub rank: usize,
    /// The least that the job can have.
    pub size: usize,
    /// Cray's launchers do not tell their ranks the size.
    pub exact_size: Option<usize>,
}

/// Whether a launcher started this process as one rank of several.
pub fn one_of_many(env: &Env) -> Option<OneOfMany> {
    let innermost = SOURCES.iter().find_map(|source| source.started(env));
    innermost.filter(|job| job.size > 1)
}

/// The size of the job that this process is a rank of. A batch system's only task is free to start
/// jobs of its own, so it does not count.
pub fn enclosing_job_size(env: &Env) -> Option<usize> {
    let mut jobs = SOURCES.iter().filter_map(|source| Some((source, source.started(env)?)));
    let (source, job) = jobs.next()?;
    let is_of_mpiexec =
        source.rank.starts_with("OMPI_") || source.own.is_some_and(|name| env.get(name).is_some());
    (job.size > 1 || is_of_mpiexec).then_some(job.size)
}

impl Source {
    /// The job, if this launcher started the process as a rank of it.
    fn started(&self, env: &Env) -> Option<OneOfMany> {
        let rank = env.number(self.rank)?;
        let has_own = || self.own.is_some_and(|name| env.get(name).is_some());
        let is_rank = match self.rank {
            // Kubernetes operators number their pods with `RANK`.
            "RANK" => has_own() || env.get("TORCHELASTIC_RUN_ID").is_some(),
            // The launcher that speaks PMIx has variables of its own.
            "PMIX_RANK" => false,
            "PMI_RANK" | "SLURM_PROCID" => has_own() || rank > 0 || !is_in_sruns_shell(env),
            _ => true,
        };
        let exact_size = match self.size {
            Some(name) => Some(env.number(name)?),
            None => None,
        };
        let size = exact_size.unwrap_or(rank.saturating_add(1).max(2));
        is_rank.then_some(OneOfMany { rank, size, exact_size })
    }
}

/// The shell of `srun --pty` is task 0 of its step, but what is typed there runs once.
fn is_in_sruns_shell(env: &Env) -> bool {
    // A step started from that shell inherits the variable, but not the terminal.
    let is_of_later_step = || fs::File::open("/dev/tty").is_err() && group_is_a_slurm_task();
    env.get("SLURM_PTY_PORT").is_some() && !is_of_later_step()
}

/// Whether Slurm's daemon itself started the leader of our process group.
fn group_is_a_slurm_task() -> bool {
    let Some(leader) = sys::process_group() else { return false };
    let status = fs::read_to_string(format!("/proc/{leader}/status")).unwrap_or_default();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
    let name = parent.and_then(|pid| fs::read_to_string(format!("/proc/{}/comm", pid.trim())).ok());
    name.is_some_and(|name| name.starts_with("slurmstepd"))
}

pub fn own(env: &Env) -> Option<usize> {
    SOURCES.iter().find_map(|source| env.number(source.rank))
}

/// The rank of a descendant, from its NUL-separated environment. What it merely inherited from us
/// makes it no rank.
pub fn rank_in(environ: &[u8]) -> Option<usize> {
    let number = |name: &str| {
        let mut entries = environ.split(|byte| *byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        super::word::number(value?)
    };
    let is_new = |name| number(name) != Env::default().number(name);
    SOURCES.iter().find_map(|source| {
        let mut names = [Some(source.rank), source.size, source.own].into_iter().flatten();
        number(source.rank).filter(|_| names.any(is_new))
    })
}
