//! What all launches of one test have in common, and starting each under a watchdog.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use super::case::Case;
use super::placement::Placement;
use super::watching::Watching;
use crate::base::text;
use crate::plan::{Plan, Site, Test};
use crate::process::{Signals, Watchdog};
use crate::supervise::{Launch, Report};
use crate::verdict::{Judge, Outcome};

pub struct Stage<'a> {
    pub site: &'a Site,
    pub signals: &'a Signals,
    pub placement: Placement,
    argv: Vec<OsString>,
    log_heading: String,
}

impl<'a> Stage<'a> {
    /// Waits for the test's GPUs, if it has to.
    pub(super) fn set(
        test: &Test,
        plan: &Plan,
        site: &'a Site,
        signals: &'a Signals,
        case: &mut Case,
    ) -> Result<Self, Outcome> {
        let placement =
            Placement::take(test, plan, &site.machine, signals).map_err(Outcome::cancelled)?;
        let argv = test.command.argv_forwarding(&plan.set_env, &test.env);
        let log_heading = format!("# {}\n{}", text::shell_line(&argv), placement.log_lines());
        case.note_placed(&argv, &placement.gpus);
        Ok(Self { site, signals, placement, argv, log_heading })
    }

    pub fn launch(
        &self,
        judge: Judge,
        case: &mut Case,
        watching: Option<&Watching>,
    ) -> Result<Watchdog<'a, Report>, Outcome> {
        let launch = Launch {
            judge,
            machine: &self.site.machine,
            signals: self.signals,
            argv: watching.map_or(&self.argv, |watching| &watching.argv),
            roster: watching.map(|watching| &watching.roster),
            variables: self.placement.variables().collect(),
            session_folder: self.placement.session_folder(),
            files: &case.files,
            log_heading: Some(&self.log_heading),
            is_interactive: is_interactive(judge.test),
        };
        self.signals.expect_test(judge.test.command.launcher.is_external());
        let watchdog = Watchdog::start(self.signals, |front| launch.supervise(front));
        let watchdog = watchdog.map_err(cannot_supervise)?;
        case.note_started();
        Ok(watchdog)
    }

    /// Waits for the launch to end.
    pub fn report_of(&self, watchdog: &mut Watchdog<Report>) -> Result<Report, Outcome> {
        let Some(report) = watchdog.report() else {
            watchdog.finish(false);
            self.signals.note_test_ended(false);
            return Err(Outcome::error("the watchdog was killed, so the test was ended"));
        };
        self.signals.note_test_ended(report.ruling.outcome.verdict.is_pass());
        Ok(report)
    }
}

/// Whether a debugger is to have the terminal, with no tee, deadline or retry.
pub(super) fn is_interactive(test: &Test) -> bool {
    test.command.debugger && io::stdin().is_terminal()
}

pub fn cannot_supervise(cause: io::Error) -> Outcome {
    Outcome::error(format_args!("cannot supervise the test: {cause}"))
}
