//! The front process: one test from record to record, by way of its plan, placement and attempts.

mod case;
mod placement;
mod stage;
mod watching;

use std::os::unix::process::CommandExt;

pub use case::{Case, InnerCase};
pub use placement::Placement;
use stage::is_interactive;
pub use stage::{Stage, cannot_supervise};
use watching::wants_rank_logs;
pub use watching::{CANNOT_WATCH, Watching};

use crate::base::console;
use crate::command::Launcher;
use crate::plan::{Facts, Plan, Site, Test};
use crate::process::Signals;
use crate::record::Verdict;
use crate::rules::Rules;
use crate::supervise::Report;
use crate::verdict::Outcome;

/// What becomes of a test that needs more GPUs than there are.
#[derive(Clone, Copy)]
pub enum IfUnfit {
    Skip,
    Fail,
}

/// Runs the only test of this process, which becomes the command if that merely lists tests.
pub fn only_test(test: &Test, site: &Site) -> Outcome {
    if test.is_listing() { pass_through(test) } else { self::test(test, site, IfUnfit::Skip) }
}

pub fn test(test: &Test, site: &Site, if_unfit: IfUnfit) -> Outcome {
    carry_out(test, site, if_unfit, |run, stage, plan| run.attempt(stage, plan))
}

/// What launches a test once it is planned and placed. `Err` if it was not run to its end.
pub type Launches = fn(&mut Run, Stage, Plan) -> Result<Outcome, Outcome>;

pub fn carry_out(test: &Test, site: &Site, if_unfit: IfUnfit, launches: Launches) -> Outcome {
    let mut run = Run::begin(test);
    let rules = match site.rules(&test.options, &test.env) {
        Ok(rules) => rules,
        Err(cause) => return run.conclude(Outcome::error(cause), None),
    };
    let mut signals = match Signals::catch() {
        Ok(signals) => signals,
        Err(cause) => return run.conclude(cannot_supervise(cause), None),
    };
    signals.leave_keyboard_alone = is_interactive(test);
    let outcome = run.plan_and_launch(&rules, site, &signals, if_unfit, launches);
    run.conclude(outcome.unwrap_or_else(|unrun| unrun), signals.check().err())
}

/// Records a test that cannot be run, for a cause that the caller found.
pub fn refuse(test: &Test, cause: impl ToString) -> Outcome {
    Run::begin(test).conclude(Outcome::error(cause), None)
}

/// Becomes the command, or returns why it cannot.
fn pass_through(test: &Test) -> Outcome {
    let argv = &test.command.argv;
    let cause = std::process::Command::new(&argv[0]).args(&argv[1..]).exec();
    let outcome = Outcome::not_started(&argv[0], &cause);
    console::note(outcome.reason.as_deref().unwrap_or_default());
    outcome
}

pub struct Run<'a> {
    pub test: &'a Test,
    pub case: Case,
    /// The verdict whose closing lines a watchdog has written.
    announced: Option<Verdict>,
}

impl<'a> Run<'a> {
    fn begin(test: &'a Test) -> Self {
        console::speak_of_test(&test.name());
        Self { test, case: Case::begin(test), announced: None }
    }

    /// `Err` is the outcome of a test that was not run to its end.
    fn plan_and_launch(
        &mut self,
        rules: &Rules,
        site: &Site,
        signals: &Signals,
        if_unfit: IfUnfit,
        launches: Launches,
    ) -> Result<Outcome, Outcome> {
        let test = self.test;
        let facts = Facts::gather(test, rules, site).map_err(Outcome::error)?;
        self.case.note_backend(facts.backend());
        if !test.options.no_banner {
            console::say(banner(&facts));
        }
        let mut plan = Plan::decide(&facts).map_err(Outcome::error)?;
        match (plan.reason_to_skip(), plan.skip, if_unfit) {
            (Some(shortage), None, IfUnfit::Fail) => return Err(Outcome::error(shortage)),
            (Some(reason), ..) => return Err(Outcome::skipped(test, reason)),
            (None, ..) => signals.check().map_err(Outcome::cancelled)?,
        }
        if let Some(caveat) = plan.caveat() {
            console::note(caveat);
        }
        if is_interactive(test) {
            (plan.settings.timeout, plan.settings.retries) = (None, None);
        }
        let stage = Stage::set(test, &plan, site, signals, &mut self.case)?;
        launches(self, stage, plan)
    }

    /// Launches the command as often as its judge asks.
    fn attempt(&mut self, mut stage: Stage, plan: Plan) -> Result<Outcome, Outcome> {
        let (test, case, signals) = (self.test, &mut self.case, stage.signals);
        if let Some(warning) = plan.watching_warning() {
            console::warn(warning);
        }
        let is_watched = plan.watches_ranks();
        if !is_watched {
            warn_of_idle_options(test, &plan);
        }
        loop {
            let warn = |cause: &_| console::warn(format_args!("{CANNOT_WATCH}: {cause}"));
            let watching = is_watched.then(|| Watching::begin(test, &plan, case, None));
            let watching = watching.and_then(|begun| begun.inspect_err(warn).ok());
            let judge = case.begin_attempt(test, &plan);
            let mut watchdog = stage.launch(judge, case, watching.as_ref())?;
            let Report { ruling, ranks, post_mortem, log, keeps_children } =
                stage.report_of(&mut watchdog)?;
            case.note_ranks(ranks, post_mortem);
            if case.end_attempt(&ruling, log.map(Into::into), signals) {
                watchdog.finish(false);
                signals.check().map_err(Outcome::cancelled)?;
                continue;
            }
            // The record and the GPUs do not wait for a slow reader.
            self.announced = (!ruling.retry).then_some(ruling.outcome.verdict);
            let outcome = case.conclude(ruling.outcome, signals.cancellation());
            if keeps_children {
                stage.placement.keep_session_folder();
            }
            drop(stage);
            watchdog.finish(keeps_children);
            return Ok(outcome);
        }
    }

    /// Records the outcome and says it, as far as that is still to be done.
    fn conclude(&mut self, outcome: Outcome, cancellation: Option<i32>) -> Outcome {
        let mut outcome = outcome.never_as_skip(self.test.options.skip_code);
        if self.case.verdict() != outcome.verdict || cancellation.is_some() {
            outcome = self.case.conclude(outcome, cancellation);
        }
        if self.announced != Some(outcome.verdict)
            && let Some(lines) = outcome.closing_lines(self.test, self.case.log.as_deref())
        {
            console::say(lines);
        }
        outcome
    }
}

/// For a test that has no watchers, unless it has been told why it cannot have them.
fn warn_of_idle_options(test: &Test, plan: &Plan) {
    let option = match plan.settings.crash_stacks {
        Some(true) => "--crash-stacks",
        _ if wants_rank_logs(test, plan) => "--rank-logs",
        _ => return,
    };
    if plan.settings.watch_ranks == Some(false) {
        console::warn(format_args!("{option} needs watched ranks, and watch_ranks is off"));
    }
}

fn banner(facts: &Facts) -> String {
    let command = &facts.test.command;
    let launcher = match command.launcher {
        Launcher::None => "none",
        Launcher::Slr => "SLR",
        _ => "MPI",
    };
    let executable = command.executable().unwrap_or("<not found>".as_ref()).display();
    format!(
        "Test: {} (Launcher: {launcher}, Backend: {}, Executable: {executable})",
        facts.test.name(),
        facts.backend()
    )
}
