//! Sharing the machine's GPUs between runs.
//!
//! A run takes all of its GPUs in one step and holds none while it waits, so there is no deadlock.
//! Waiting runs go in order of arrival, so a large one is not starved by small ones.

mod board;

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::process::getpid;

use crate::base::env::Env;
use crate::base::{console, text};
use crate::machine::{Gpus, Machine};
use crate::process::{Signals, table};
use board::{Board, Mark, Subject};

/// Choosing takes microseconds, so whoever holds the board this long is stopped or no rankshim.
const BOARD_PATIENCE: Duration = Duration::from_secs(2);
/// The pause between looks at the board, for each run ahead in the queue, up to `LONGEST_PAUSE`.
const PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Leases are taken within a scope: the machine's, or that of an outer rankshim's lease.
const MACHINE: Mark = 0;
const RUNNING: &str = "running";
const ASSIGNMENT: &str = "took CTest's assignment";
const TICKETS: &str = "tickets";

pub struct Request {
    pub gpus: Rc<Gpus>,
    /// The positions in `gpus.visible` to choose from.
    pub candidates: Vec<usize>,
    pub count: usize,
    pub showing: Showing,
}

/// How a test learns of the GPUs that were leased for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Showing {
    Only,
    /// As `Only`, but it was CTest that chose them.
    Assigned,
    First,
    /// It does not: they are the ones that it would take anyway.
    AsTheyAre,
}

pub enum Trouble {
    Cancelled(i32),
    Locks(io::Error),
}

impl From<io::Error> for Trouble {
    fn from(cause: io::Error) -> Self {
        Self::Locks(cause)
    }
}

pub fn folder(env: &Env, machine: &Machine) -> PathBuf {
    // Every user can read /dev, and unlike /tmp it is not made private to a batch job or service.
    env.get("RANKSHIM_LOCK_DIR").map_or_else(|| machine.device_folder(), |folder| env.path(folder))
}

/// Those of our ancestors that have marked `subject`, innermost first, and whether others have.
fn ancestors_marking(board: &Board, subject: &str) -> io::Result<(Vec<Mark>, bool)> {
    let marks = board.list(Subject::new(MACHINE, subject))?;
    let ancestors = (!marks.is_empty()).then(table::ancestors).into_iter().flatten();
    let ancestors: Vec<_> =
        ancestors.map(|pid| board.holder(pid)).filter(|a| marks.contains(a)).collect();
    let has_others = marks.len() > ancestors.len();
    Ok((ancestors, has_others))
}

pub fn assignment_is_taken(env: &Env, machine: &Machine) -> bool {
    let outer =
        Board::open(&folder(env, machine)).and_then(|board| ancestors_marking(&board, ASSIGNMENT));
    outer.is_ok_and(|(ancestors, _)| !ancestors.is_empty())
}

/// This run's presence on the board. Its GPUs are free again when it is dropped, or when the front
/// process and the watchdog are both dead.
pub struct Lease {
    board: Board,
    me: Mark,
}

/// A device that could be leased.
struct Candidate {
    position: usize,
    users: Subject,
    queue: Subject,
}

impl Lease {
    pub fn enter(folder: &std::path::Path) -> io::Result<Self> {
        let board = Board::open(folder)?;
        let me = board.holder(getpid());
        board.add(Subject::new(MACHINE, RUNNING), me)?;
        Ok(Self { board, me })
    }

    /// Whether a wrapped job that is not our ancestor is under way. Of two that start together,
    /// at least one sees the other.
    pub fn has_neighbours(&self) -> bool {
        ancestors_marking(&self.board, RUNNING).is_ok_and(|(_, has_others)| has_others)
    }

    /// Leases the least busy GPUs and returns their positions. Waits while they have `cap` users.
    pub fn take(
        &self,
        request: &Request,
        cap: Option<NonZeroUsize>,
        signals: &Signals,
    ) -> Result<Vec<usize>, Trouble> {
        if request.showing == Showing::Assigned {
            self.board.add(Subject::new(MACHINE, ASSIGNMENT), self.me)?;
        }
        let candidates = self.candidates(request)?;
        let Some(cap) = cap else {
            let taken = self.board.exclusively(BOARD_PATIENCE, || {
                self.try_take(&candidates, request.count, usize::MAX)
            })?;
            return Ok(taken.unwrap_or_default());
        };
        let ticket = loop {
            match self.board.exclusively(BOARD_PATIENCE, || self.join_queue(&candidates)) {
                Err(busy) if busy.kind() == io::ErrorKind::Interrupted => {
                    signals.sleep_until(Instant::now()).map_err(Trouble::Cancelled)?;
                }
                ticket => break ticket?,
            }
        };
        let mut announced = false;
        loop {
            let (mut our_turn, mut ahead) = (Vec::new(), 0);
            for candidate in &candidates {
                match self.board.find(candidate.queue, 0..ticket)? {
                    Some(earlier) => ahead = ahead.max(ticket - earlier),
                    None => our_turn.push(candidate),
                }
            }
            let taken = match our_turn.len() >= request.count {
                true => self.board.exclusively(BOARD_PATIENCE, || {
                    self.try_take(our_turn, request.count, cap.get())
                }),
                false => Ok(None),
            };
            match taken {
                Ok(Some(positions)) => {
                    candidates
                        .iter()
                        .try_for_each(|candidate| self.board.remove(candidate.queue, ticket))?;
                    self.board.remove(Subject::new(MACHINE, TICKETS), ticket)?;
                    return Ok(positions);
                }
                Err(cause) if cause.kind() != io::ErrorKind::Interrupted => {
                    return Err(cause.into());
                }
                _ if std::mem::replace(&mut announced, true) => {}
                _ => console::note(format_args!(
                    "waiting for {} (--per-gpu {cap})",
                    text::count(request.count, "GPU")
                )),
            }
            let pause = PAUSE.saturating_mul(ahead as u32 + 1).min(LONGEST_PAUSE);
            signals.sleep_until(Instant::now() + pause).map_err(Trouble::Cancelled)?;
        }
    }

    /// The request's devices, narrowed to an outer rankshim's lease if that is large enough.
    fn candidates(&self, request: &Request) -> io::Result<Vec<Candidate>> {
        let gpus = &request.gpus;
        let id = |position: usize| &gpus.devices[gpus.visible[position].index].id;
        let (mut scope, mut positions) = (MACHINE, request.candidates.clone());
        for outer in ancestors_marking(&self.board, RUNNING)?.0.into_iter().rev() {
            let holds = |id| {
                matches!(self.board.find(Subject::new(scope, id), outer..outer + 1), Ok(Some(_)))
            };
            if gpus.devices.iter().any(|device| holds(&device.id)) {
                let within: Vec<_> =
                    positions.iter().copied().filter(|at| holds(id(*at))).collect();
                if within.len() >= request.count {
                    positions = within;
                }
                scope = outer;
            }
        }
        let candidate = |position| Candidate {
            position,
            users: Subject::new(scope, id(position)),
            queue: Subject::new(!scope, id(position)),
        };
        Ok(positions.into_iter().map(candidate).collect())
    }

    fn join_queue(&self, candidates: &[Candidate]) -> io::Result<Mark> {
        let tickets = Subject::new(MACHINE, TICKETS);
        let ticket = self.board.list(tickets)?.into_iter().max().map_or(0, |last| last + 1);
        self.board.add(tickets, ticket)?;
        candidates.iter().try_for_each(|candidate| self.board.add(candidate.queue, ticket))?;
        Ok(ticket)
    }

    fn try_take<'a>(
        &self,
        candidates: impl IntoIterator<Item = &'a Candidate>,
        count: usize,
        cap: usize,
    ) -> io::Result<Option<Vec<usize>>> {
        let mut open = Vec::new();
        for (order, candidate) in candidates.into_iter().enumerate() {
            let users = self.board.list(candidate.users)?.len();
            if users < cap {
                open.push((users, order, candidate));
            }
        }
        open.sort_by_key(|(users, ..)| *users);
        let Some(chosen) = open.get_mut(..count) else { return Ok(None) };
        chosen.sort_by_key(|(_, order, _)| *order);
        chosen.iter().try_for_each(|(.., candidate)| self.board.add(candidate.users, self.me))?;
        Ok(Some(chosen.iter().map(|(.., candidate)| candidate.position).collect()))
    }
}
