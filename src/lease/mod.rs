//! Sharing the machine's GPUs between runs.
//!
//! A run takes all of its GPUs in one step and holds none while it waits, so there is no deadlock
//! (`choice` has the case of runs inside runs). Waiting runs go in order of arrival, so a large one
//! is not starved by small ones.

mod board;
mod choice;
mod holders;
mod queue;

use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::getpid;

use crate::base::env::Env;
use crate::base::{console, text};
use crate::machine::Machine;
use crate::process::{Signals, table};
use board::{Board, MACHINE, Mark, Subject};
pub use choice::{Candidate, Request};
use choice::{Choice, Device};
use holders::Namespace;
use queue::Ticket;

/// The pause between looks at the board, for each run ahead in the queue, up to `LONGEST_PAUSE`.
const PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

const RUNNING: &str = "running";

pub enum LeaseError {
    /// By this signal, during the wait.
    Cancelled(i32),
    Locks(io::Error),
}

impl From<io::Error> for LeaseError {
    fn from(cause: io::Error) -> Self {
        Self::Locks(cause)
    }
}

pub fn folder(env: &Env, machine: &Machine) -> PathBuf {
    // Every user can read /dev, and unlike /tmp it is not made private to a batch job or service.
    env.get("RANKSHIM_LOCK_DIR").map_or_else(|| machine.device_folder(), |folder| env.path(folder))
}

/// Whether we are inside a run that holds GPUs.
pub fn is_inside_one(env: &Env, machine: &Machine) -> bool {
    is_marked_by_outer(env, machine, Subject::new(MACHINE, holders::HOLDS_GPUS))
}

/// Whether we are inside a run that holds CTest's assignment of this name.
pub fn holds_assignment(env: &Env, machine: &Machine, name: &str) -> bool {
    is_marked_by_outer(env, machine, assignment(name))
}

/// This only looks: it takes no lock and creates no folder.
fn is_marked_by_outer(env: &Env, machine: &Machine, subject: Subject) -> bool {
    let Ok(board) = Board::open(&folder(env, machine)) else { return false };
    let outer = holders::outer(&board, Namespace::ours(), env).unwrap_or_default();
    outer.into_iter().any(|holder| board.has(subject, holder).unwrap_or(false))
}

fn assignment(name: &str) -> Subject {
    Subject::new(MACHINE, &format!("CTest's assignment {name}"))
}

/// This run's presence on the board. Its GPUs are free again when it is dropped, or when the front
/// process and the watchdog are both dead.
pub struct Lease {
    board: Board,
    namespace: Namespace,
    me: Mark,
    /// The value of `holders::VARIABLE`, if the test needs it.
    lineage: Option<String>,
}

impl Lease {
    pub fn enter(folder: &Path) -> io::Result<Self> {
        let (board, namespace) = (Board::open_or_create(folder)?, Namespace::ours());
        let me = namespace.mark(getpid());
        board.add(Subject::new(MACHINE, RUNNING), me)?;
        Ok(Self { board, namespace, me, lineage: None })
    }

    /// Whether a wrapped job that is not our ancestor is under way. Of two that start together,
    /// at least one sees the other.
    pub fn has_neighbours(&self) -> bool {
        let running = self.board.list(Subject::new(MACHINE, RUNNING)).unwrap_or_default();
        running.len() > self.namespace.ancestors_among(&running).len()
    }

    /// Leases the least busy GPUs and returns their positions. Waits while they have `cap` users.
    pub fn take(
        &mut self,
        request: &Request,
        cap: Option<NonZeroUsize>,
        env: &Env,
        signals: &Signals,
    ) -> Result<Vec<usize>, LeaseError> {
        let is_proc_ours = table::proc_shows_our_id();
        if !is_proc_ours {
            self.me = holders::random_mark();
        }
        let outer = holders::outer(&self.board, self.namespace, env)?;
        let choice = Choice::new(&self.board, self.me, &outer, request)?;
        let positions = match cap {
            Some(cap) => self.wait_and_take(&choice, request.count, cap.get(), signals)?,
            None => self.board.in_turn(|| choice.take())?,
        };
        self.board.add(Subject::new(MACHINE, holders::HOLDS_GPUS), self.me)?;
        // Under a cap, an inner run in a container would otherwise wait for us for ever.
        if cap.is_some() || !is_proc_ours {
            self.lineage = Some(text::join(outer.iter().chain([&self.me]), ","));
        }
        Ok(positions)
    }

    fn wait_and_take(
        &self,
        choice: &Choice,
        count: usize,
        cap: usize,
        signals: &Signals,
    ) -> Result<Vec<usize>, LeaseError> {
        let queues = choice.devices.iter().flat_map(Device::queues).collect();
        // Those ahead of a run that reaches out may be waiting for its outer run to end.
        let is_urgent = choice.reaches_out;
        let mut ticket = self.board.in_turn(|| Ticket::draw(&self.board, queues, is_urgent))?;
        let mut has_waited = false;
        loop {
            ticket.beat()?;
            let (our_turn, runs_ahead) = devices_in_turn(choice, &ticket)?;
            if let Some(positions) = choice.try_take(our_turn, cap)? {
                choice.set_lending(false)?;
                return Ok(positions);
            }
            if !has_waited {
                has_waited = true;
                choice.set_lending(true)?;
                let gpus = text::count(count, "GPU");
                console::note(format_args!("waiting for {gpus} (--per-gpu {cap})"));
            }
            let pause = PAUSE.saturating_mul(runs_ahead as u32 + 1).min(LONGEST_PAUSE);
            signals.sleep_until(Instant::now() + pause).map_err(LeaseError::Cancelled)?;
        }
    }

    /// Tells inner runs that this lease is CTest's assignment, which they are to share.
    pub fn announce_assignment(&self, name: &str) {
        let _ = self.board.add(assignment(name), self.me);
    }

    /// What to set for the test, so that runs inside it find this lease.
    pub fn variable(&self) -> Option<(&str, &str)> {
        Some((holders::VARIABLE, self.lineage.as_deref()?))
    }
}

/// The devices for which no run is ahead of us, and about how many are ahead for the others.
fn devices_in_turn<'c, 'a>(
    choice: &'c Choice<'a>,
    ticket: &Ticket,
) -> io::Result<(Vec<&'c Device<'a>>, Mark)> {
    let (mut our_turn, mut most_ahead) = (Vec::new(), 0);
    for device in &choice.devices {
        let mut ahead = 0;
        for queue in device.queues() {
            ahead = ahead.max(ticket.runs_ahead(queue)?);
        }
        if ahead == 0 {
            our_turn.push(device);
        }
        most_ahead = most_ahead.max(ahead);
    }
    Ok((our_turn, most_ahead))
}
