//! One attempt at a case on warm ranks, and what becomes of the launch afterwards.

use std::time::Instant;

use super::launch::WarmLaunch;
use super::messages::{CaseId, ToRank};
use super::parts::Parts;
use super::ranks::Event;
use super::transcript::Transcript;
use crate::verdict::Outcome;

pub struct Attempt<'t, 'a, 'l> {
    pub case: CaseId,
    pub launch: &'t mut WarmLaunch<'l>,
    pub parts: &'t mut Parts<'a>,
    pub transcript: &'t mut Transcript<'a>,
}

impl Attempt<'_, '_, '_> {
    /// Runs the case. The launch is ended unless it `may_stay_warm` and is fit for another case.
    pub fn run(mut self, order: &ToRank, may_stay_warm: bool) {
        if self.launch.ranks.are_ready() {
            self.parts.note_warm_start();
        }
        self.listen_until(|attempt| attempt.launch.ranks.are_ready());
        if !self.launch.ranks.are_ready() {
            return self.give_up_launching();
        }
        self.launch.ranks.send(order);
        self.listen_until(|attempt| attempt.parts.is_complete());
        self.launch.take_output(self.transcript);
        if self.parts.is_complete() { self.leave(may_stay_warm) } else { self.break_off() }
    }

    /// Hears the ranks until `is_there`, or until there is no use in waiting for that.
    fn listen_until(&mut self, is_there: impl Fn(&Self) -> bool) {
        while !is_there(self) && self.launch.outcome().is_none() && !self.launch.is_cancelled() {
            let deadline = self.parts.deadline();
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return;
            }
            for event in self.launch.wait(deadline, self.transcript) {
                match event {
                    Event::Progress(_, case, _) if case != self.case => {}
                    Event::Progress(rank, _, step) => self.parts.hear(rank, step, self.transcript),
                    Event::Gone(rank) => self.parts.note_death(rank),
                }
            }
        }
    }

    fn give_up_launching(self) {
        let cause = match self.launch.outcome() {
            Some(outcome) => {
                outcome.reason.clone().unwrap_or_else(|| "the launcher exited at once".into())
            }
            None if self.parts.has_failed() || self.launch.is_cancelled() => {
                self.launch.cancel(self.transcript);
                "one of them died".into()
            }
            None => {
                self.launch.time_out(self.transcript);
                self.parts.start_overdue()
            }
        };
        self.parts.note_no_launch(&cause);
    }

    /// Ends a launch whose ranks have not all finished the case.
    fn break_off(self) {
        if let Some(outcome) = self.launch.outcome() {
            self.parts.note_launch_ended(outcome.reason.as_deref());
        } else if self.parts.has_failed() || self.launch.is_cancelled() {
            self.launch.cancel(self.transcript);
        } else {
            self.parts.note_overdue();
            self.launch.time_out(self.transcript);
        }
    }

    /// Closes a launch whose ranks have all finished the case, unless it can take another.
    fn leave(self, may_stay_warm: bool) {
        self.launch.cases_run += usize::from(!self.parts.ran_in_forks());
        self.launch.has_failed_case = self.parts.has_failed_for_good();
        let failure = if self.parts.may_have_upset_ranks() {
            self.launch.close_in_doubt(self.transcript)
        } else if may_stay_warm && (self.parts.is_in_step() || self.parts.ran_in_forks()) {
            return self.launch.begin_settling();
        } else {
            self.launch.close(self.transcript)
        };
        if let Some(mut failure) = failure {
            // What forgives the case's own failure must not forgive the session's.
            if self.parts.has_failed() && !self.parts.has_failed_for_good() {
                failure = Outcome::error(failure.reason.unwrap_or_default());
            }
            self.parts.add(failure, None);
        }
    }
}
