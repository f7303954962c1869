//! The marks that runs go by, and which of them belong to the runs that we are inside.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use rustix::process::{Pid, getpid};
use xxhash_rust::xxh64::xxh64;

use super::board::{ALL_MARKS, Board, MACHINE, Mark, Subject};
use crate::base::env::Env;
use crate::process::table;

/// The marks of the outer runs that hold GPUs, outermost first, for an inner run that cannot find
/// them through `/proc`.
pub const VARIABLE: &str = "RANKSHIM_OUTER_LEASES";
pub const HOLDS_GPUS: &str = "holds GPUs";

const PID_BITS: u32 = 22;

/// Tells apart equal process ids in containers that share the board.
#[derive(Clone, Copy)]
pub struct Namespace(Mark);

impl Namespace {
    pub fn ours() -> Self {
        // Each has its own /proc, whose device number is much cheaper to get than its namespace's.
        Self(fs::metadata("/proc").map_or(0, |proc| rustix::fs::minor(proc.dev())).into())
    }

    pub fn mark(self, pid: Pid) -> Mark {
        (self.0 << PID_BITS | Mark::from(pid.as_raw_pid())) % ALL_MARKS.end
    }

    /// Those of `marks` that are our ancestors', innermost first.
    pub fn ancestors_among(self, marks: &[Mark]) -> Vec<Mark> {
        if marks.is_empty() || !table::proc_is_ours() {
            return Vec::new();
        }
        table::ancestors().map(|pid| self.mark(pid)).filter(|mark| marks.contains(mark)).collect()
    }
}

/// For a run whose process id may be another container's too.
pub fn random_mark() -> Mark {
    let hash = xxh64(format!("{:?}", SystemTime::now()).as_bytes(), getpid().as_raw_pid() as u64);
    (hash >> 1) as Mark % ALL_MARKS.end
}

/// The runs that we are inside and that hold GPUs, outermost first.
pub fn outer(board: &Board, namespace: Namespace, env: &Env) -> io::Result<Vec<Mark>> {
    let holders = board.list(Subject::new(MACHINE, HOLDS_GPUS))?;
    let named = env.text(VARIABLE).unwrap_or_default();
    let named = named.split(',').filter_map(|mark| mark.parse().ok());
    let mut outer: Vec<Mark> = named.filter(|mark| holders.contains(mark)).collect();
    for ancestor in namespace.ancestors_among(&holders).into_iter().rev() {
        if !outer.contains(&ancestor) {
            outer.push(ancestor);
        }
    }
    Ok(outer)
}
