//! Asking the far ranks' keepers for something, and waiting for their answers.

use std::time::{Duration, Instant};

use super::folder::Roster;
use super::notes::Life;
use super::requests::{self, Answer, Request};
use crate::process::{KILL_PATIENCE, LEFTOVER_GRACE};

/// How long an answer may take once a keeper has had time to look. A keeper may have been killed.
pub const PATIENCE: Duration = Duration::from_secs(2);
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

/// Has the keepers end all that is left of their ranks, and waits for those that have work to do.
pub fn sweep(roster: &Roster, mut pause: impl FnMut() -> bool) {
    let mut lives = roster.lives();
    let Some(asked) = Asked::new(roster, &lives, &Request::Sweep) else { return };
    wait_for(&mut lives, |life| !asked.is_answered_by(life), asked.seen_at + PATIENCE, &mut pause);
    let done_at = Instant::now() + LEFTOVER_GRACE + KILL_PATIENCE;
    wait_for(&mut lives, |life| asked.is_answered_by(life), done_at, pause);
}
