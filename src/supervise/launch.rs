//! What the front process asks of the watchdog, and what it hears back.

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::output::Tee;
use super::post_mortem;
use crate::machine::Machine;
use crate::process::Signals;
use crate::record::Verdict;
use crate::record::files::Files;
use crate::roster::{self, Roster};
use crate::verdict::{Ending, Judge, Outcome, RankFindings, Ranks, Ruling};

/// One supervised start of a command.
pub struct Launch<'a> {
    pub judge: Judge<'a>,
    pub machine: &'a Machine,
    pub signals: &'a Signals,
    pub argv: &'a [OsString],
    pub variables: Vec<(&'a str, &'a str)>,
    /// To be removed if the front process, whose it is, does not live to do so.
    pub session_folder: Option<&'a Path>,
    pub files: &'a Files,
    /// The log's first lines. A launch that serves many cases has no log of its own.
    pub log_heading: Option<&'a str>,
    /// Set if `argv` puts a watcher before each rank.
    pub roster: Option<&'a Roster>,
    /// The command is a debugger, which gets the terminal itself.
    pub is_interactive: bool,
}

impl Launch<'_> {
    pub(super) fn rule(
        &self,
        ending: &Ending,
        started: Instant,
        tee: &Tee,
    ) -> (Ruling, RankFindings) {
        let (Judge { test, plan, .. }, machine) = (self.judge, self.machine);
        let by_launcher = ending.outcome(test, plan, machine, &tee.findings);
        let (only_part, of_ranks) = match self.roster {
            None => (by_launcher, RankFindings::default()),
            // The watcher ends as the test did, but only its note tells that the test never started.
            Some(roster) if !test.command.launcher.is_external() => {
                let end = roster.lives().pop().and_then(|life| life.end);
                let not_started = end.and_then(|end| {
                    Some(Outcome::new(Verdict::Error, end.status, end.not_started?))
                });
                (not_started.unwrap_or(by_launcher), RankFindings::default())
            }
            Some(roster) => {
                let started_at = roster::now().saturating_sub(started.elapsed().as_micros() as u64);
                let lives = post_mortem::lives(roster, plan);
                let ranks = Ranks { lives: &lives, test, plan, machine, started_at };
                ranks.outcome(ending, by_launcher, &tee.findings)
            }
        };
        (self.judge.rule(&[only_part], &tee.findings), of_ranks)
    }
}

/// What the watchdog tells the front process when the launch is over.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub ruling: Ruling,
    pub ranks: RankFindings,
    /// What was shown of the ranks that failed: their last lines and stacks.
    pub post_mortem: Option<String>,
    pub log: Option<OsString>,
    /// The watchdog stays, to log the output of the children that were kept.
    pub keeps_children: bool,
}
