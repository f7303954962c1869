//! The launches that wait for their next case.

use std::ffi::OsString;
use std::mem::take;

use super::launch::WarmLaunch;
use super::messages::{CaseId, Leftovers, Stream};
use super::transcript::Transcript;
use super::wear::History;
use crate::cli::options::StatedNeed;
use crate::plan::{OutputRules, Plan, Test};
use crate::record::log::Log;
use crate::run::Case;
use crate::verdict::Outcome;

const MOST_IDLE: usize = 4;

/// Equal for cases that can share a launch.
#[derive(PartialEq)]
pub struct Kind {
    argv: Vec<OsString>,
    gpus: Option<usize>,
    sees_only_those: bool,
    set_env: Vec<(String, String)>,
    /// A hash of the variables that the launch starts with.
    environment: u64,
}

impl Kind {
    pub fn of(test: &Test, plan: &Plan, environment: u64) -> Self {
        Self {
            argv: test.command.argv.clone(),
            gpus: plan.fit.needed,
            sees_only_those: matches!(plan.settings.need, Some(StatedNeed::Exactly(_))),
            set_env: plan
                .set_env
                .iter()
                .map(|(name, value)| ((*name).into(), (*value).into()))
                .collect(),
            environment,
        }
    }
}

/// The last case that a launch ran. It answers for what goes wrong on those ranks afterwards,
/// so that a report is never greener than the session.
pub struct LastCase {
    pub id: CaseId,
    pub case: Case,
    pub log: Log,
}

impl LastCase {
    /// Once nothing more will be added to its log.
    pub fn into_case(mut self) -> Case {
        self.case.note_late_log(self.log.settle());
        self.case
    }
}

struct Idle<'a> {
    kind: Kind,
    launch: WarmLaunch<'a>,
    /// `None` if the ranks have only collected.
    last: Option<LastCase>,
}

#[derive(Default)]
pub struct Pool<'a> {
    /// Least recently used first.
    idle: Vec<Idle<'a>>,
    history: History,
    troubles: Vec<String>,
    warnings: Vec<(CaseId, String)>,
}

impl<'a> Pool<'a> {
    pub fn take(&mut self, kind: &Kind) -> Option<(WarmLaunch<'a>, Option<LastCase>)> {
        let idle = self.idle.remove(self.idle.iter().position(|idle| idle.kind == *kind)?);
        self.reuse_or_close(idle, true)
    }

    pub fn put(&mut self, kind: Kind, launch: WarmLaunch<'a>, last: Option<LastCase>) {
        self.idle.push(Idle { kind, launch, last });
        if self.idle.len() > MOST_IDLE {
            let oldest = self.idle.remove(0);
            self.reuse_or_close(oldest, false);
        }
    }

    /// Closes the launches that would sit idle on GPUs while a case of the `next` kind runs.
    pub fn release_gpus(&mut self, next: Option<&Kind>) {
        self.close_those(|idle| idle.holds_gpus() && Some(&idle.kind) != next);
    }

    /// Closes a launch that still holds the files of `name`, which is about to run again.
    pub fn release_files(&mut self, name: &str) {
        self.close_those(|idle| idle.last.as_ref().is_some_and(|last| last.case.name() == name));
    }

    pub fn close_all(&mut self) {
        self.close_those(|_| true);
    }

    /// Blames no case for how the ranks take it.
    pub fn close_all_in_a_hurry(&mut self) {
        self.end_all(|launch, transcript| drop(launch.close_in_doubt(transcript)));
    }

    fn end_all(&mut self, end: fn(&mut WarmLaunch, &mut Transcript)) {
        let rules = OutputRules::default();
        for Idle { mut launch, mut last, .. } in self.idle.drain(..) {
            let mut transcript = Transcript::new(take_log(&mut last), &rules, None);
            end(&mut launch, &mut transcript);
            if let Some(last) = last {
                LastCase { log: transcript.into_log(), ..last }.into_case();
            }
        }
    }

    /// Makes a failure of a case that has had its verdict, and has pytest told of `details`.
    pub fn blame(&mut self, last: Option<LastCase>, failure: Outcome, details: &str) {
        let mut case = last.map(LastCase::into_case);
        let reason = failure.reason.as_deref().unwrap_or_default();
        let name = case.as_ref().map_or("collecting", Case::name);
        self.troubles.push(format!("after {name}, {reason}\n{details}"));
        if let Some(case) = case.as_mut().filter(|case| !case.verdict().is_failure()) {
            case.conclude(failure, None);
        }
    }

    pub fn leftovers(&mut self) -> Leftovers {
        let holds_gpus = self.idle.iter().any(Idle::holds_gpus);
        let (troubles, warnings) = (take(&mut self.troubles), take(&mut self.warnings));
        Leftovers { troubles, warnings, holds_gpus }
    }

    fn close_those(&mut self, which: impl Fn(&Idle) -> bool) {
        for idle in self.idle.extract_if(.., |idle| which(idle)).collect::<Vec<_>>() {
            self.reuse_or_close(idle, false);
        }
    }

    /// Gives the launch back if it `is_wanted` and fit for another case.
    fn reuse_or_close(
        &mut self,
        Idle { mut launch, mut last, .. }: Idle<'a>,
        is_wanted: bool,
    ) -> Option<(WarmLaunch<'a>, Option<LastCase>)> {
        let rules = OutputRules::default();
        let mut transcript = Transcript::new(take_log(&mut last), &rules, None);
        let wear = launch.finish_settling(&mut transcript);
        let replacement = wear.as_ref().and_then(|wear| self.history.judge(wear));
        let is_kept = is_wanted && wear.is_some() && replacement.is_none();
        let failure = match &replacement {
            _ if is_kept => None,
            Some(replacement) if replacement.is_in_doubt => launch.close_in_doubt(&mut transcript),
            _ => launch.close(&mut transcript),
        };
        let failure = failure.filter(|_| !launch.is_cancelled()).map(|failure| {
            let said = [Stream::Stdout, Stream::Stderr].map(|it| transcript.of_ranks(it, true));
            (failure, said.concat() + &transcript.of_launcher())
        });
        if let Some(last) = &mut last {
            last.log = transcript.into_log();
            self.warnings.extend(replacement.and_then(|it| it.warning).map(|text| (last.id, text)));
        }
        match failure {
            _ if is_kept => return Some((launch, last)),
            Some((failure, details)) => self.blame(last, failure, &details),
            None => drop(last.map(LastCase::into_case)),
        }
        None
    }
}

impl Drop for Pool<'_> {
    /// Leases last as long as we do, so the ranks must be gone first.
    fn drop(&mut self) {
        self.end_all(|launch, transcript| drop(launch.cancel(transcript)));
    }
}

impl Idle<'_> {
    fn holds_gpus(&self) -> bool {
        !self.launch.placement.gpus.is_empty()
    }
}

fn take_log(last: &mut Option<LastCase>) -> Log {
    last.as_mut().map(|last| take(&mut last.log)).unwrap_or_default()
}
