//! Following a launch while it runs, and cutting it short when waiting is of no more use.

use std::time::{Duration, Instant};

use super::board::{Board, TrialId};
use super::ledger::Ledger;
use super::trial::State;
use crate::base::duration;
use crate::process::{Cancellation, Order, Watchdog};
use crate::roster::Roster;
use crate::supervise::Report;
use crate::verdict::Outcome;

/// How often the ranks' files are read: at first, and at the least while they are silent.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// After one rank has failed a case or died, how long the others get; they may be stuck.
const FAILURE_GRACE: Duration = Duration::from_millis(700);
/// After some ranks have skipped a case, how long the others may work on if there is no timeout.
const SKIP_PATIENCE: Duration = Duration::from_secs(60);
/// Ranks that are out of step run on for this long, as the suite's end may settle a doubt.
const OUT_OF_STEP_GRACE: Duration = Duration::from_millis(100);

/// Why a launch is cut short.
enum Cut {
    Overdue(Option<TrialId>, Duration),
    LeftBehind(TrialId),
    /// The cause is a failure that is known already.
    Stuck,
    /// The ranks are out of step, or run cases that they were not asked for.
    PastUse,
}

/// The time that the slowest rank spends in one case, or between two.
#[derive(Clone, Copy)]
struct Stretch {
    id: Option<TrialId>,
    since: Instant,
    limit: Option<Duration>,
}

struct Follower<'f, 'a> {
    board: &'f mut Board,
    ledger: &'f mut Ledger<'a>,
    current: Stretch,
    /// When a rank was first seen to have ended before its last case.
    lost_rank_at: Option<Instant>,
}

/// Returns when the launch is over, and says whether it was cut short.
pub fn follow(
    watchdog: &mut Watchdog<Report>,
    roster: &Roster,
    board: &mut Board,
    ledger: &mut Ledger,
) -> bool {
    let current = Stretch { id: None, since: Instant::now(), limit: ledger.timeout_outside_cases };
    let mut follower = Follower { board, ledger, current, lost_rank_at: None };
    let mut pause = SHORTEST_PAUSE;
    while !watchdog.is_over() {
        watchdog.wait(Some(Instant::now() + pause));
        // Ranks that race on out of step must not keep us from cutting them short.
        if follower.catch_up(roster) && !follower.is_past_use() {
            pause = Duration::ZERO;
        } else {
            pause = (pause * 3 / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            if let Some(cut) = follower.cut().filter(|_| !watchdog.is_over()) {
                watchdog.order(follower.note(cut));
                return true;
            }
        }
    }
    while follower.catch_up(roster) {}
    false
}

impl Follower<'_, '_> {
    fn catch_up(&mut self, roster: &Roster) -> bool {
        let mut has_news = self.board.read();
        if !has_news {
            // A rank's events are all written before its ending is.
            self.board.note_lives(roster.lives());
            has_news = self.board.read();
        }
        self.board.ended.drain(..).for_each(|trial| self.ledger.take(trial));

        let id = self.board.ranks.iter().filter_map(|rank| rank.inside).min();
        let trial = id.and_then(|id| self.board.open.get(&id));
        if id != self.current.id || (has_news && id.is_none()) {
            let limit = trial.map(|trial| self.ledger.timeout_of(&trial.name));
            let limit = limit.unwrap_or(self.ledger.timeout_outside_cases);
            self.current = Stretch { id, since: Instant::now(), limit };
        }
        has_news
    }

    fn is_past_use(&self) -> bool {
        let is_due = |(since, _): (Instant, _)| since.elapsed() >= OUT_OF_STEP_GRACE;
        let ranks = &self.board.ranks;
        let are_all_here = ranks.len() >= self.board.size.unwrap_or(1);
        (are_all_here && ranks.iter().all(|rank| rank.has_strayed))
            || (self.board.out_of_step.is_some_and(is_due) && self.board.has_gone_on_out_of_step())
    }

    fn cut(&mut self) -> Option<Cut> {
        let Stretch { id, since, limit } = self.current;
        let ranks = &self.board.ranks;
        if ranks.iter().any(|rank| rank.life.end.is_some() && rank.has_begun && !rank.has_finished)
        {
            self.lost_rank_at.get_or_insert_with(Instant::now);
        }
        let is_past =
            |at: Option<Instant>, grace| at.is_some_and(|at| at.max(since).elapsed() >= grace);
        let others_live = ranks.iter().any(|rank| rank.life.end.is_none());
        if self.is_past_use() {
            return Some(Cut::PastUse);
        }
        if others_live && is_past(self.lost_rank_at, FAILURE_GRACE) {
            return Some(Cut::Stuck);
        }
        if let Some(limit) = limit.filter(|limit| since.elapsed() >= *limit) {
            return Some(self.lost_rank_at.map_or(Cut::Overdue(id, limit), |_| Cut::Stuck));
        }
        let trial = self.board.open.get(&id?)?;
        let keeps_others_waiting =
            !trial.parts.values().all(|part| part.state == State::Inside && part.has_failed());
        if keeps_others_waiting && is_past(trial.failed_at, FAILURE_GRACE) {
            return Some(Cut::Stuck);
        }
        (limit.is_none() && is_past(trial.left_at, SKIP_PATIENCE)).then_some(Cut::LeftBehind(id?))
    }

    /// Blames whoever is to blame, and gives the order that ends the launch.
    fn note(&mut self, cut: Cut) -> Order {
        let (id, outcome) = match cut {
            Cut::PastUse => {
                let cancellation = Cancellation::by(libc::SIGTERM);
                return Order::Cancel(Cancellation { is_planned: true, ..cancellation });
            }
            Cut::Stuck => return Order::TimeOut,
            Cut::Overdue(id, limit) => {
                let place = if id.is_some() { "" } else { " outside any case" };
                (
                    id,
                    Outcome::timed_out(format!("timed out{place} after {}", duration::show(limit))),
                )
            }
            Cut::LeftBehind(id) => {
                let patience = duration::show(SKIP_PATIENCE);
                let reason =
                    format!("some ranks left it early, and {patience} later others had not");
                (Some(id), Outcome::failed(reason))
            }
        };
        match id.and_then(|id| self.board.open.get_mut(&id)) {
            Some(trial) => {
                trial.took = self.current.since.elapsed();
                trial.breakdown = Some((outcome, None));
            }
            None => self.board.troubles.push(outcome),
        }
        Order::TimeOut
    }
}
