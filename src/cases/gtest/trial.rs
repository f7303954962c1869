//! One run of one case, with each rank's part in it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use super::events::Remark;
use crate::base::{sort, text};
use crate::record::FirstFailure;
use crate::verdict::Outcome;

const MOST_REMARKS: usize = 8;
const MOST_RANKS_SHOWN: usize = 8;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Inside,
    Passed,
    Failed,
    Skipped,
    /// It was skipped or it failed.
    InDoubt,
    /// Its suite's set-up had failed.
    NotRun,
}

#[derive(Default)]
pub struct Part {
    /// `rank 2: `, or nothing if there are no ranks.
    pub label: String,
    pub rank: Option<usize>,
    pub host: String,
    pub state: State,
    remarks: Vec<Remark>,
    /// Where it made its last remark, and so perhaps left the case.
    last_place: String,
    has_failed_assertion: bool,
}

impl Part {
    pub fn add(&mut self, remark: Remark) {
        self.has_failed_assertion |= remark.is_failure();
        remark.place.clone_into(&mut self.last_place);
        if self.remarks.len() < MOST_REMARKS {
            self.remarks.push(remark);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.state == State::Failed || (self.state == State::Inside && self.has_failed_assertion)
    }

    fn reason(&self) -> String {
        let remark = self.remarks.iter().find(|it| it.is_failure()).or(self.remarks.first());
        let said = remark.map_or("it did not pass".into(), Remark::to_string);
        format!("{}{}", self.label, text::excerpt(&text::join(said.split_whitespace(), " "), 300))
    }
}

pub struct Trial {
    /// `Suite.Case`
    pub name: String,
    /// By the order in which the ranks were first heard.
    pub parts: BTreeMap<usize, Part>,
    pub started: SystemTime,
    pub took: Duration,
    /// When a rank was first known to have failed, and when one first left without passing.
    pub failed_at: Option<Instant>,
    pub left_at: Option<Instant>,
    /// A crash, an early exit or a timeout in it.
    pub breakdown: Option<(Outcome, Option<FirstFailure>)>,
}

impl Trial {
    pub fn new(name: String) -> Self {
        Self {
            name,
            parts: BTreeMap::new(),
            started: SystemTime::now(),
            took: Duration::ZERO,
            failed_at: None,
            left_at: None,
            breakdown: None,
        }
    }

    pub fn has(&self, state: State) -> bool {
        self.parts.values().any(|part| part.state == state)
    }

    pub fn has_failed(&self) -> bool {
        self.breakdown.is_some() || self.parts.values().any(Part::has_failed)
    }

    /// Whether it cannot be judged before it is known if some rank skipped or failed.
    pub fn is_in_doubt(&self) -> bool {
        self.has(State::InDoubt) && !self.has_failed()
    }

    pub fn has_ended_on(&self, size: usize) -> bool {
        self.parts.len() >= size && !self.has(State::Inside)
    }

    /// Whether all ranks took the same way out, so that they are still in step.
    pub fn ended_alike(&self) -> bool {
        let way_out = |part: &Part| (part.state != State::Passed).then(|| part.last_place.clone());
        let mut ways = self.parts.values().map(way_out);
        ways.next().is_some_and(|first| ways.all(|way| way == first))
    }

    /// The outcome of each part that has one. Doubt counts only where nothing else went wrong.
    pub fn outcomes(&self, skipped: impl Fn(String) -> Outcome) -> Vec<Outcome> {
        let of_part = |part: &Part| match part.state {
            _ if part.has_failed() => Some(Outcome::failed(part.reason())),
            State::InDoubt if self.is_in_doubt() => Some(Outcome::failed(part.reason())),
            State::Passed => Some(Outcome::PASSED),
            State::Skipped => Some(skipped(part.reason())),
            State::NotRun => Some(Outcome::error(format_args!("{}{SET_UP_FAILED}", part.label))),
            _ => None,
        };
        let mut parts: Vec<_> = self.parts.values().collect();
        sort::by_key(&mut parts, |part| part.rank);
        let breakdown = self.breakdown.iter().map(|(outcome, _)| outcome.clone());
        breakdown.chain(parts.into_iter().filter_map(of_part)).collect()
    }

    /// Why it is thought not to have passed, or else what it was doing.
    pub fn doubt(&self) -> Option<String> {
        self.parts.values().find(|part| part.state == State::InDoubt).map(Part::reason)
    }

    pub fn first_failure(&self) -> Option<FirstFailure> {
        if let Some((_, first)) = &self.breakdown {
            return first.clone();
        }
        let failed = self.parts.values().filter(|part| part.has_failed());
        let Part { rank, host, .. } = failed.min_by_key(|part| part.rank)?;
        rank.map(|_| FirstFailure {
            rank: *rank,
            host: host.clone(),
            exit_code: None,
            signal: None,
        })
    }

    /// What the ranks remarked, in full.
    pub fn details(&self) -> Option<String> {
        let remarking = self.parts.values().filter(|part| !part.remarks.is_empty());
        let lines = remarking
            .take(MOST_RANKS_SHOWN)
            .flat_map(|part| part.remarks.iter().map(|remark| format!("{}{remark}\n", part.label)));
        Some(lines.collect::<String>()).filter(|text| !text.is_empty())
    }
}

pub const SET_UP_FAILED: &str = "it was not run, since its suite's set-up failed";
