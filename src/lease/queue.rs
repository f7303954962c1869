//! The order in which waiting runs get their GPUs. Each device has a queue of its own.

use std::io;
use std::time::{Duration, SystemTime};

use super::board::{ALL_MARKS, Board, MACHINE, Mark, Subject};

const TICKETS: &str = "tickets";
const HEARTBEAT: &str = "heartbeat";
/// Added to the place of a run that is not urgent.
const ORDINARY: Mark = 1 << 32;

const BEAT: Duration = Duration::from_millis(250);
/// A waiter that has missed this many beats is stopped, and is passed over until it goes on.
const MISSED_BEATS: Mark = 6;

/// A place in some queues, given up when dropped.
pub struct Ticket<'a> {
    board: &'a Board,
    number: Mark,
    place: Mark,
    queues: Vec<Subject>,
    last_beat: Mark,
}

impl<'a> Ticket<'a> {
    /// Urgent runs go before all others, and each kind in order of arrival.
    pub fn draw(board: &'a Board, queues: Vec<Subject>, is_urgent: bool) -> io::Result<Self> {
        let tickets = Subject::new(MACHINE, TICKETS);
        let number = board.list(tickets)?.into_iter().max().map_or(0, |last| last + 1);
        let place = if is_urgent { number } else { ORDINARY + number };
        let ticket = Self { board, number, place, queues, last_beat: beats_so_far() };
        board.add(tickets, number)?;
        board.add(heartbeat(place), beat_mark(ticket.last_beat))?;
        ticket.queues.iter().try_for_each(|queue| board.add(*queue, place))?;
        Ok(ticket)
    }

    /// Shows that we are still waiting. Unlike a process's state, this can be seen from any
    /// container.
    pub fn beat(&mut self) -> io::Result<()> {
        let now = beats_so_far();
        if now != self.last_beat {
            self.board.add(heartbeat(self.place), beat_mark(now))?;
            self.board.remove(heartbeat(self.place), beat_mark(self.last_beat))?;
            self.last_beat = now;
        }
        Ok(())
    }

    /// About how many runs are ahead of us in `queue`; 0 only if it is our turn.
    pub fn runs_ahead(&self, queue: Subject) -> io::Result<Mark> {
        let recent = beat_mark(self.last_beat - MISSED_BEATS)..ALL_MARKS.end;
        let is_live = |place| Ok(self.board.find(heartbeat(place), recent.clone())?.is_some());
        let earlier = self.board.find_where(queue, 0..self.place, is_live)?;
        Ok(earlier.map_or(0, |place| (self.number - place % ORDINARY).max(1)))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        for queue in &self.queues {
            let _ = self.board.remove(*queue, self.place);
        }
        let _ = self.board.remove(heartbeat(self.place), beat_mark(self.last_beat));
        let _ = self.board.remove(Subject::new(MACHINE, TICKETS), self.number);
    }
}

fn heartbeat(place: Mark) -> Subject {
    Subject::new(place, HEARTBEAT)
}

/// By the wall clock, which all containers share.
fn beats_so_far() -> Mark {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (now.as_millis() / BEAT.as_millis()) as Mark
}

/// Doubled, so that two in a row are not adjacent.
fn beat_mark(beat: Mark) -> Mark {
    beat.max(0) * 2
}
