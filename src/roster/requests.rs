//! What the watchdog asks of the far ranks' keepers, and what they answer.
//!
//! Requests are the lines of one file, and are numbered in that order. No host is told
//! of another's writes, so keepers look at the file again and again. They answer in their notes.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::lines;

/// It is there from the start, since NFS remembers for a while that a file was missing.
pub(super) const FILE: &str = "requests";

/// How often the watchdog touches the file, to show that it still lives.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// How often a keeper looks. Those of a big job look less often, to spare the file server.
pub fn look_period(ranks: usize) -> Duration {
    Duration::from_millis(ranks.clamp(100, 1000) as u64)
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    RollCall,
    Stack {
        /// The file name of the test's program, which a wrapper may have started.
        program: String,
        interrupt_nothing: bool,
        budget_ms: u64,
    },
    /// To be sent to the rank.
    Signal(i32),
    /// The job is over, and nothing of it may live on.
    Sweep,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// The rank's live processes, parents first.
    Alive(Vec<Sighting>),
    /// `None` if that host has no tool to take it.
    Stack(Option<StackLine>),
    /// These are about to be ended.
    Sweeping(Vec<Sighting>),
}

/// A live process, as a report shows it.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    pub pid: i32,
    pub parent: i32,
    /// In clock ticks since its host booted.
    pub started: u64,
    pub name: String,
    pub command: String,
    pub state: String,
    pub cpu_ms: Option<u64>,
    /// The kernel's function, if it is known.
    pub waits_in: Option<String>,
    pub is_shell: bool,
    /// Only for a process that Open MPI started, whose age tells when that launcher's limit strikes.
    pub open_mpi_age_ms: Option<u64>,
}

/// A stack as a report shows it, or the reason that there is none.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum StackLine {
    Taken(String),
    Failed(String),
    /// Taking it would have interrupted this system call.
    LeftAlone(String),
}

/// The file of requests, as one look found it.
pub struct Requests {
    pub all: Vec<Request>,
    pub touched: SystemTime,
}

impl Requests {
    pub(super) fn read(folder: &Path) -> io::Result<Self> {
        let (text, touched) = lines::read(&folder.join(FILE))?;
        Ok(Self { all: lines::messages(&text).collect(), touched })
    }
}
