//! Putting a watcher in front of each rank.

use std::ffi::OsString;
use std::io;

use super::case::Case;
use crate::command::Launcher;
use crate::plan::{Plan, Test};
use crate::roster::{Brief, GtestLaunch, Roster, shim};

pub const CANNOT_WATCH: &str = "the ranks cannot be watched";

pub struct Watching {
    pub roster: Roster,
    /// The command, with the watchers in it.
    pub argv: Vec<OsString>,
}

impl Watching {
    /// For one launch.
    pub fn begin(
        test: &Test,
        plan: &Plan,
        case: &mut Case,
        gtest: Option<GtestLaunch>,
    ) -> io::Result<Self> {
        let (command, settings) = (&test.command, plan.settings);
        let rank_logs = settings.rank_logs == Some(true);
        // The log folder is the one most likely to be shared with other hosts.
        let log_folder = case.files.spill_folder().filter(|_| command.is_far() || rank_logs);
        let roster =
            Roster::create_in(log_folder.unwrap_or(&std::env::temp_dir()), command.is_far())?;
        let brief = Brief {
            folder: roster.path().into(),
            is_far: command.is_far(),
            under_slurm: command.launcher == Launcher::Srun,
            has_no_launcher: !command.launcher.is_external(),
            keep_children: settings.keep_children == Some(true),
            rank_logs,
            crash_stacks: settings.crash_stacks == Some(true),
            skip_code: settings.skip_on_exit,
            max_log: test.options.max_log.filter(|_| rank_logs),
            gtest,
            search_path: command.search_path().map(OsString::from),
        };
        let binary = std::env::current_exe()?.canonicalize()?;
        let mut watcher = if brief.is_far { shim::words().into() } else { Vec::new() };
        watcher.push(binary.into());
        watcher.extend(brief.into_words());
        if wants_rank_logs(test, plan) {
            case.expect_rank_logs(roster.path());
        }
        Ok(Self { roster, argv: command.argv_watched(&watcher, &plan.set_env, &test.env) })
    }
}

/// A test with no launcher has one log already.
pub(super) fn wants_rank_logs(test: &Test, plan: &Plan) -> bool {
    plan.settings.rank_logs == Some(true) && test.command.launcher.is_external()
}
