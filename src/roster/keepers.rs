//! Asking the far ranks' keepers for something, and waiting for their answers.

use std::time::{Duration, Instant};

use super::folder::Roster;
use super::notes::Life;
use super::requests::{self, Answer, Request, Sighting};
use crate::base::env;
use crate::process::{KILL_PATIENCE, LEFTOVER_GRACE};

/// How long an answer may take once a keeper has had time to look.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// For a keeper that was probably killed. One that is only slow sweeps when the roster is gone.
const SHORT_PATIENCE: Duration = Duration::from_millis(250);
/// Between readings of the notes.
const READ_EVERY: Duration = Duration::from_millis(20);

/// A request that has been made.
pub struct Asked {
    number: usize,
    /// By when each keeper has seen it.
    pub seen_at: Instant,
}

impl Asked {
    /// `None` if no keeper is there to be asked, or none can be reached.
    pub fn new(roster: &Roster, lives: &[Life], request: &Request) -> Option<Self> {
        if !roster.has_keepers() || lives.iter().all(|life| life.has_keeper_left) {
            return None;
        }
        let size = lives.iter().filter_map(|life| life.place.size).max().unwrap_or(1);
        let seen_at = Instant::now() + requests::look_period(size);
        Some(Self { number: roster.ask(request).ok()?, seen_at })
    }

    pub fn is_answered_by(&self, life: &Life) -> bool {
        life.answer.as_ref().is_some_and(|(number, _)| *number == self.number)
    }

    pub fn take_answer(&self, life: &mut Life) -> Option<Answer> {
        life.answer.take_if(|(number, _)| *number == self.number).map(|(_, answer)| answer)
    }
}

/// Reads the notes again until no keeper that is still there `is_awaited`. `pause` waits a moment,
/// and returns false to give up.
pub fn wait_for(
    lives: &mut [Life],
    is_awaited: impl Fn(&Life) -> bool,
    deadline: Instant,
    mut pause: impl FnMut() -> bool,
) {
    let is_awaited = |life: &Life| !life.has_keeper_left && is_awaited(life);
    loop {
        lives.iter_mut().filter(|life| is_awaited(life)).for_each(Life::read_again);
        if !lives.iter().any(is_awaited) || Instant::now() >= deadline {
            return;
        }
        let next_reading = Instant::now() + READ_EVERY;
        while Instant::now() < next_reading {
            if !pause() {
                return;
            }
        }
    }
}

/// Returns whether there are keepers to pass the signal on.
pub fn signal_ranks(roster: &Roster, signal: i32) -> bool {
    Asked::new(roster, &roster.lives(), &Request::Signal(signal)).is_some()
}

/// Has the keepers end all that is left of their ranks, and waits for those that have work to do.
/// Returns what they found, each with its host.
pub fn sweep(
    roster: &Roster,
    under_slurm: bool,
    mut pause: impl FnMut() -> bool,
) -> Vec<(String, Sighting)> {
    let mut lives = roster.lives();
    let Some(asked) = Asked::new(roster, &lives, &Request::Sweep) else { return Vec::new() };
    // Slurm kills all of a step, as the watchdog does all of its descendants.
    let our_host = env::host_name();
    let may_be_dead = |life: &Life| under_slurm || life.place.host == our_host;
    let is_silent = |life: &Life| !asked.is_answered_by(life);
    wait_for(&mut lives, is_silent, asked.seen_at + SHORT_PATIENCE, &mut pause);
    let is_awaited = |life: &Life| is_silent(life) && !may_be_dead(life);
    wait_for(&mut lives, is_awaited, asked.seen_at + PATIENCE, &mut pause);
    let done_at = Instant::now() + LEFTOVER_GRACE + KILL_PATIENCE;
    wait_for(&mut lives, |life| !is_silent(life), done_at, pause);

    let mut found = Vec::new();
    for life in &mut lives {
        if let Some(Answer::Sweeping(sightings)) = asked.take_answer(life) {
            found.extend(sightings.into_iter().map(|one| (life.place.host.clone(), one)));
        }
    }
    found
}
