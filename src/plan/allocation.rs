//! The GPUs of the Slurm job that we run inside.

use crate::base::env::Env;
use crate::command::{Allocation, sum};

pub fn allocated_gpus(env: &Env) -> Option<usize> {
    // `8`, or by type: `mi300x:4,mi250:4`.
    let stated =
        |name| sum(env.text(name)?.split(',').map(|entry| entry.rsplit(':').next()?.parse().ok()));
    let job = Allocation(env);
    stated("SLURM_GPUS")
        .or_else(|| stated("SLURM_GPUS_PER_NODE")?.checked_mul(job.slurm_nodes()?))
        .or_else(|| stated("SLURM_GPUS_PER_TASK")?.checked_mul(job.slurm_tasks()?))
        // All that `--gres` sets. It gives each node as many as this one.
        .or_else(|| stated("SLURM_GPUS_ON_NODE")?.checked_mul(job.slurm_nodes().unwrap_or(1)))
}
