//! The command line with a watcher in front of each rank.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::forward::RuleVariables;
use super::insertions::Insertions;
use super::launchers::Launcher;
use super::line::Command;
use super::word::{base_name, os};
use crate::base::env::Env;

/// Every release takes this spelling, and only later ones take a dash.
const NO_PYTHON: &str = "--no_python";

impl Command {
    /// As `argv_forwarding`, with the words of `watcher` before the command of each part. It is for
    /// a command that can be watched.
    pub fn argv_watched(
        &self,
        watcher: &[OsString],
        variables: &RuleVariables,
        env: &Env,
    ) -> Vec<OsString> {
        if !self.launcher.is_external() {
            return [watcher, &self.argv].concat();
        }
        let mut argv = self.forward(variables, env);
        let interpreter = match self.launcher {
            Launcher::Torchrun => self.with_variables(variables).take_python_away(&mut argv),
            _ => Vec::new(),
        };
        if self.launcher == Launcher::Srun {
            self.with_variables(variables).keep_job_name(&mut argv);
        }
        argv.add(&self.forwarding.command_starts, &[watcher, &interpreter].concat());
        argv.into_argv()
    }

    /// srun calls a new job after its program, which would now be the watcher. The user's own
    /// `--job-name` comes later, and wins.
    fn keep_job_name(&self, argv: &mut Insertions) {
        let has_name = |name: &&str| self.launcher_env.get(name).is_some();
        if ["SLURM_JOB_ID", "SLURM_JOB_NAME"].iter().any(has_name) {
            return;
        }
        let mut option = OsString::from("--job-name=");
        option.push(os(base_name(self.argv[self.parts[0].command.start].as_bytes())));
        argv.add(&self.forwarding.option_starts[..1], &[option]);
    }

    /// Has torchrun start its ranks without Python, and returns the words that it then leaves out.
    fn take_python_away(&self, argv: &mut Insertions) -> Vec<OsString> {
        let start = self.python_start().unwrap_or_default();
        // torchrun refuses `-m` beside `--no_python`.
        for &at in &start.module_flags {
            argv.words[at] = NO_PYTHON.into();
        }
        if start.module_flags.is_empty() && !start.interpreter.is_empty() {
            argv.add(&self.forwarding.option_starts, &[NO_PYTHON.into()]);
        }
        start.interpreter
    }
}
