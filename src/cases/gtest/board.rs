//! One launch's cases, as its ranks tell of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::events::{Event, EventFile, Remark};
use super::trial::{Part, State, Trial};
use crate::roster::{GtestLaunch, Life};
use crate::verdict::Outcome;

/// Trials are numbered in the order in which they were first heard of.
pub type TrialId = u64;

/// One rank, as far as its events have been read.
pub struct Rank {
    pub life: Life,
    file: EventFile,
    round: u32,
    pub suite: Option<Suite>,
    pub inside: Option<TrialId>,
    /// The last that it made outside any case, since the present suite or round began.
    stray_remark: Option<Remark>,
    pub has_begun: bool,
    pub has_finished: bool,
    pub has_failed: bool,
    /// It began a case that was not chosen, and counts as finished from there.
    pub has_strayed: bool,
}

impl Rank {
    /// Whether it ran GoogleTest and ended by itself, but its events did not reach us.
    pub fn was_not_heard(&self) -> bool {
        let has_ended = self.life.end.as_ref().is_some_and(|end| !end.by_launcher);
        has_ended && !self.has_begun && self.life.path(GtestLaunch::STATUS).exists()
    }
}

#[derive(Default)]
pub struct Suite {
    pub name: String,
    in_doubt: Vec<TrialId>,
    has_failed_case: bool,
    /// Or its tear-down, after which no case comes.
    set_up_failed: bool,
}

#[derive(Default)]
pub struct Board {
    pub ranks: Vec<Rank>,
    /// How many ranks there are to be, once that is known.
    pub size: Option<usize>,
    has_launcher: bool,
    /// The trials that have not ended on every rank, and those that have but are in doubt.
    pub open: BTreeMap<TrialId, Trial>,
    ids: HashMap<(u32, String), TrialId>,
    next_id: TrialId,
    /// Since when, and after which trial, the ranks may be out of step. No later one is judged.
    pub out_of_step: Option<(Instant, TrialId)>,
    /// The cases that the launch was told to run, unless it is to run all.
    pub chosen: Option<HashSet<String>>,
    /// Why a global set-up skipped every case.
    pub skip_of_all: Option<String>,
    /// Ready to be judged.
    pub ended: Vec<Trial>,
    /// Failures outside any case.
    pub troubles: Vec<Outcome>,
}

impl Board {
    pub fn new(size: Option<usize>, has_launcher: bool) -> Self {
        Self { size, has_launcher, ..Self::default() }
    }

    /// Takes in the ranks that have started, and how any have ended.
    pub fn note_lives(&mut self, lives: Vec<Life>) {
        let events = |life: &Life| life.path(GtestLaunch::EVENTS);
        let known: HashMap<_, _> =
            self.ranks.iter().enumerate().map(|(at, rank)| (events(&rank.life), at)).collect();
        for life in lives {
            self.size = life.place.size.filter(|_| self.has_launcher).or(self.size);
            match known.get(&events(&life)) {
                Some(at) => self.ranks[*at].life = life,
                None => self.ranks.push(Rank {
                    file: EventFile::new(events(&life)),
                    life,
                    round: 0,
                    suite: None,
                    inside: None,
                    stray_remark: None,
                    has_begun: false,
                    has_finished: false,
                    has_failed: false,
                    has_strayed: false,
                }),
            }
        }
    }

    /// Reads on in each rank's events, and says whether there were any.
    pub fn read(&mut self) -> bool {
        let mut has_news = false;
        for at in 0..self.ranks.len() {
            let Some(events) = self.ranks[at].file.read() else { continue };
            has_news = true;
            events.into_iter().for_each(|event| self.hear(at, event));
        }
        has_news
    }

    pub fn has_heard_of_a_case(&self) -> bool {
        self.next_id > 0
    }

    /// Whether a trial has begun that cannot be judged on this launch.
    pub fn has_gone_on_out_of_step(&self) -> bool {
        self.out_of_step.is_some_and(|(_, last)| self.next_id > last + 1)
    }

    /// Whether the program runs cases that it was not asked for.
    pub fn has_ignored_choice(&self) -> bool {
        self.ranks.iter().any(|rank| rank.has_strayed)
    }

    pub fn label(&self, rank: &Rank) -> String {
        let number = rank.life.place.rank.filter(|_| self.has_launcher);
        number.map(|number| format!("rank {number}: ")).unwrap_or_default()
    }

    fn hear(&mut self, at: usize, event: Event) {
        let rank = &mut self.ranks[at];
        rank.has_begun = true;
        match event {
            _ if rank.has_strayed => {}
            Event::RoundStart => (rank.round, rank.has_finished) = (rank.round + 1, false),
            Event::SuiteStart(name) => {
                rank.suite = Some(Suite { name, ..Suite::default() });
                rank.stray_remark = None;
            }
            Event::CaseStart(name) => self.start_case(at, &name),
            Event::Remark(remark) => self.remark(at, remark),
            Event::CaseEnd { passed, took } => self.end_case(at, passed, took),
            Event::SuiteEnd { passed } => self.end_suite(at, passed),
            Event::RoundEnd { passed } => {
                rank.has_failed |= !passed;
                if passed && self.next_id == 0 {
                    let reason = rank.stray_remark.as_ref().map(Remark::to_string);
                    self.skip_of_all = self.skip_of_all.take().or(reason);
                }
                self.settle_stray_remark(at, passed);
            }
            Event::ProgramEnd => rank.has_finished = true,
        }
    }

    fn start_case(&mut self, at: usize, case: &str) {
        let rank = &self.ranks[at];
        let name = format!("{}.{case}", rank.suite.as_ref().map_or("", |suite| &suite.name));
        if self.chosen.as_ref().is_some_and(|chosen| !chosen.contains(&name)) {
            (self.ranks[at].has_strayed, self.ranks[at].has_finished) = (true, true);
            return;
        }
        let id = *self.ids.entry((rank.round, name.clone())).or_insert(self.next_id);
        self.next_id = self.next_id.max(id + 1);
        let mut part = Part::default();
        let place = &rank.life.place;
        (part.label, part.host) = (self.label(rank), place.host.clone());
        part.rank = place.rank.filter(|_| self.has_launcher);
        self.open.entry(id).or_insert_with(|| Trial::new(name)).parts.insert(at, part);
        self.ranks[at].inside = Some(id);
    }

    fn remark(&mut self, at: usize, remark: Remark) {
        let is_failure = remark.is_failure();
        let Some(id) = self.ranks[at].inside else {
            let rank = &mut self.ranks[at];
            if let Some(suite) = rank.suite.as_mut().filter(|_| is_failure) {
                suite.set_up_failed = true;
            }
            rank.stray_remark = Some(remark);
            if is_failure {
                self.settle_stray_remark(at, false);
            }
            return;
        };
        let Some(trial) = self.open.get_mut(&id) else { return };
        if is_failure {
            trial.failed_at.get_or_insert_with(Instant::now);
        }
        trial.parts.entry(at).and_modify(|part| part.add(remark));
    }

    fn end_case(&mut self, at: usize, passed: bool, took: Duration) {
        let rank = &mut self.ranks[at];
        let (Some(id), Some(suite)) = (rank.inside.take(), &mut rank.suite) else { return };
        let Some(trial) = self.open.get_mut(&id) else { return };
        let Some(part) = trial.parts.get_mut(&at) else { return };
        part.state = match passed {
            true => State::Passed,
            false if part.has_failed() => State::Failed,
            false if suite.set_up_failed => State::NotRun,
            false => State::InDoubt,
        };
        suite.has_failed_case |= part.state == State::Failed;
        suite.in_doubt.extend((part.state == State::InDoubt).then_some(id));
        trial.took = trial.took.max(took);
        if !passed {
            trial.left_at.get_or_insert_with(Instant::now);
        }
        if self.size.is_some_and(|size| trial.has_ended_on(size)) {
            self.ids.remove(&(rank.round, trial.name.clone()));
            if !trial.ended_alike() {
                self.out_of_step.get_or_insert((Instant::now(), id));
            }
            self.settle(id);
        }
    }

    /// A suite passes if its cases were only skipped, which tells what those in doubt did.
    fn end_suite(&mut self, at: usize, passed: bool) {
        let rank = &mut self.ranks[at];
        let Some(suite) = rank.suite.take() else { return };
        let has_other_cause =
            suite.has_failed_case || suite.set_up_failed || rank.stray_remark.is_some();
        self.settle_stray_remark(at, passed);
        let state = match suite.in_doubt[..] {
            _ if passed => State::Skipped,
            [_] if !has_other_cause => State::Failed,
            _ => return,
        };
        for id in suite.in_doubt {
            let Some(trial) = self.open.get_mut(&id) else { continue };
            trial.parts.entry(at).and_modify(|part| part.state = state);
            if state == State::Failed {
                trial.failed_at.get_or_insert_with(Instant::now);
            }
            if self.size.is_some_and(|size| trial.has_ended_on(size)) {
                self.settle(id);
            }
        }
    }

    /// Hands over a trial that has ended on every rank, unless it is in doubt.
    fn settle(&mut self, id: TrialId) {
        let counts = self.out_of_step.is_none_or(|(_, last)| id <= last);
        if !counts || !self.open[&id].is_in_doubt() {
            self.ended.extend(self.open.remove(&id).filter(|_| counts));
        }
    }

    /// In a suite or round that `passed` it was a skip, and otherwise it fails the run.
    fn settle_stray_remark(&mut self, at: usize, passed: bool) {
        let remark = self.ranks[at].stray_remark.take();
        // Only the first trouble is told, and a set-up that fails in a loop may make millions.
        if let Some(remark) = remark.filter(|_| !passed && self.troubles.is_empty()) {
            let label = self.label(&self.ranks[at]);
            self.troubles.push(Outcome::failed(format!("outside any case, {label}{remark}")));
        }
    }
}
