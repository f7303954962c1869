//! What a launch that is over says of the cases that it left open, and of the run.

use super::board::{Board, Rank};
use super::ledger::Ledger;
use super::trial::{State, Trial};
use crate::base::exit::Exit;
use crate::base::text;
use crate::record::Verdict;
use crate::roster::End;
use crate::verdict::Outcome;

pub struct Aftermath<'f, 'a> {
    pub board: Board,
    pub ledger: &'f mut Ledger<'a>,
    /// The launch's own, as for any command.
    pub outcome: Outcome,
    pub was_cut: bool,
}

impl Aftermath<'_, '_> {
    /// Returns whether the launch got through all its cases.
    pub fn settle(mut self) -> bool {
        let ranks = &self.board.ranks;
        let any_finished = ranks.iter().any(|rank| rank.has_finished);
        // A rank that ended without an event is some other program.
        let is_done =
            |rank: &Rank| rank.has_finished || (!rank.has_begun && rank.life.end.is_some());
        let all_finished = any_finished && ranks.iter().all(is_done);
        let is_whole = all_finished && !self.board.has_gone_on_out_of_step();
        let unheard = self.board.size.map_or(0, |size| size.saturating_sub(ranks.len()));
        if all_finished && unheard > 0 {
            let cause = "never heard from; their hosts must share the log folder";
            let unheard = text::count(unheard, "rank");
            self.board.troubles.push(Outcome::error(format_args!("{unheard} {cause}")));
        }
        let is_explained = self.blame_lost_rank() || self.board.has_gone_on_out_of_step();
        if !is_explained && !self.was_cut {
            match any_finished {
                true => self.judge_exit(),
                false => self.blame_nobody(),
            }
        }
        self.hand_over_open_trials(all_finished);
        self.ledger.troubles.append(&mut self.board.troubles);
        is_whole
    }

    /// Blames the first rank that ended by itself before its last case, if there is one.
    fn blame_lost_rank(&mut self) -> bool {
        let lost = self.board.ranks.iter().filter(|rank| rank.has_begun && !rank.has_finished);
        let ends = lost.filter_map(|rank| Some((rank, rank.life.end.as_ref()?)));
        let own_ends = ends.filter(|(_, end)| !end.by_launcher);
        let Some((rank, end)) = own_ends.min_by_key(|(_, end)| end.at) else { return false };
        let outcome = self.ending_of(rank, end);
        let first = rank.life.as_first_failure(end);
        match (rank.inside, rank.suite.as_ref().map(|suite| suite.name.clone())) {
            (Some(id), _) => {
                if let Some(trial) = self.board.open.get_mut(&id) {
                    trial.breakdown.get_or_insert((outcome, Some(first)));
                }
            }
            // Ranks that are out of step prove nothing.
            (None, _) if self.board.has_gone_on_out_of_step() => {}
            (None, suite) => {
                self.ledger.broken_suites.extend(suite);
                self.board.troubles.push(outcome.with_remark("that was outside any case"));
            }
        }
        true
    }

    fn ending_of(&self, rank: &Rank, end: &End) -> Outcome {
        let label = self.board.label(rank);
        match end.status {
            Exit::Code(code) => Outcome::failed(format!("{label}exited early, with code {code}")),
            signal => {
                let cause = if end.out_of_memory { "ran out of memory and was " } else { "" };
                Outcome::new(Verdict::Crashed, signal, format!("{label}{cause}killed by {signal}"))
            }
        }
    }

    /// GoogleTest's `main` exits 1 after a failure. Any other failure is the run's.
    fn judge_exit(&mut self) {
        let Outcome { verdict, exit, .. } = self.outcome;
        let has_failed = self.board.ranks.iter().any(|rank| rank.has_failed);
        let is_usual = has_failed && verdict == Verdict::Failed && exit == Exit::FAILURE;
        if verdict.is_failure() && !is_usual {
            self.board.troubles.push(self.outcome.clone());
        }
    }

    /// For a launch that ended with no rank left to tell why, as after `MPI_Abort` under Hydra.
    /// Their last events may be lost too, so a case is blamed only if it ran alone.
    fn blame_nobody(&mut self) {
        let outcome = match self.outcome.verdict.is_failure() {
            true => self.outcome.clone(),
            false => Outcome::failed("the ranks ended before their last case"),
        };
        let Some(name) = &self.ledger.solo else {
            let inside = self.board.open.values().filter(|trial| trial.has(State::Inside));
            inside.for_each(|trial| self.ledger.run_alone(&trial.name));
            self.ledger.note_unexplained(outcome);
            return;
        };
        if !self.board.has_heard_of_a_case() {
            self.board.open.insert(0, Trial::new(name.clone()));
        }
        match self.board.open.values_mut().next() {
            Some(trial) => trial.breakdown = Some((outcome, None)),
            None => self.board.troubles.push(outcome),
        }
        self.ledger.unexplained = None;
    }

    /// Those that are not handed over are run again.
    fn hand_over_open_trials(&mut self, all_finished: bool) {
        let Board { open, out_of_step, size, .. } = &mut self.board;
        let last_in_step = out_of_step.map_or(u64::MAX, |(_, last)| last);
        for (_, trial) in std::mem::take(open).into_iter().take_while(|(id, _)| *id <= last_in_step)
        {
            // Under `all_finished`, the other ranks have no such case.
            let has_ended = all_finished || size.is_some_and(|size| trial.has_ended_on(size));
            let is_in_step = match has_ended {
                true => trial.ended_alike(),
                false => !went_wrong(&trial),
            };
            if has_ended || went_wrong(&trial) {
                self.ledger.take(trial);
            }
            if !is_in_step && !all_finished {
                break;
            }
        }
    }
}

fn went_wrong(trial: &Trial) -> bool {
    trial.has_failed() || trial.has(State::InDoubt)
}
