//! Which files a job will run, where the command line leaves no doubt of that.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::family::certain_family;
use super::launchers::Launcher;
use super::line::Command;
use super::parameters::Parameters;
use super::part::{Part, find_program};
use super::shell::UNKNOWN;
use super::word::{Word, base_name};
use crate::base::env::Env;

/// Several ranks under Open MPI's launcher or Hydra.
pub struct Job<'a> {
    pub family: Launcher,
    pub launcher_word: &'a OsStr,
    /// One for each part, less those that are in doubt.
    pub programs: Vec<Program<'a>>,
    command: &'a Command,
}

pub struct Program<'a> {
    pub word: &'a OsStr,
    pub file: PathBuf,
    /// What it starts with, past its wrappers.
    pub env: Env,
}

impl Command {
    /// The job that this command, or the start of its shell string, is certain to launch.
    pub fn job_of_several(&self) -> Option<Job<'_>> {
        let Some(launcher_at) = self.forwarding.launcher_at else {
            let is_plain = self.string_begins_with_job && self.knows_its_surroundings();
            return self.shell_jobs.first().filter(|_| is_plain)?.job_of_several();
        };
        let launcher_word = &*self.argv[launcher_at];
        // NVSHMEM's programs talk to this Hydra themselves, whichever MPI they load.
        let is_nvshmems = base_name(launcher_word.as_bytes()).starts_with(b"nvshmrun");
        let least_ranks = self.ranks.unwrap_or(self.parts.len());
        if !self.launcher.is_mpirun() || least_ranks < 2 || is_nvshmems {
            return None;
        }
        if !self.knows_its_surroundings() || self.forwarding.starts_are_guessed {
            return None;
        }
        let family = certain_family(self.launcher_file()?);
        let family = family.filter(|it| matches!(it, Launcher::OpenMpi | Launcher::Hydra))?;
        let programs = self.parts.iter().filter_map(|part| self.program_of(part)).collect();
        Some(Job { family, launcher_word, programs, command: self })
    }

    /// Whether the files and variables that we see are those that the ranks will.
    fn knows_its_surroundings(&self) -> bool {
        let is_unknown = |word: &OsStr| word.as_bytes().contains(&UNKNOWN);
        let has_unknown_value = self.env.assignments().any(|(_, value)| is_unknown(value));
        !(self.in_container || self.has_opaque_wrapper || has_unknown_value)
    }

    fn program_of(&self, part: &Part) -> Option<Program<'_>> {
        let (alone, at) = self.unwrap_part(part, &self.words());
        if part.is_in_file || part.command.is_empty() || !alone.knows_its_surroundings() {
            return None;
        }
        let word = &self.argv[at];
        let file = find_program(word, &alone.env, part.search_path.as_deref(), self.launcher)?;
        Some(Program { word, file, env: alone.env })
    }

    /// What the wrappers of one part do, and the index of the program that they run.
    pub(super) fn unwrap_part(&self, part: &Part, words: &[Word]) -> (Self, usize) {
        let mut alone = Self { env: part.env.clone(), ..Self::default() };
        let program = alone.pass_to_program(words, part.command.clone());
        (alone, program.start)
    }
}

impl Job<'_> {
    /// Whether Open MPI may give the ranks another value for one of `names` than their `env` has.
    /// `env` is the one that the whole command starts with.
    pub fn may_change_any(&self, names: &[&str], env: &Env) -> bool {
        if self.family != Launcher::OpenMpi {
            return false;
        }
        let Command { parts, .. } = self.command;
        // Version 5 applies the first part's `-x` to all parts, and version 4 does not.
        let differs = |name| parts.iter().any(|part| part.env.raw(name) != parts[0].env.raw(name));
        let parameters = Parameters::read(self.command, env);
        let lists = parameters.all("mca_base_env_list");
        let is_listed = |name| lists.iter().any(|list| list.contains(&format!("{name}=")));
        let has_tune_file = !parameters.all("mca_base_envar_file_prefix").is_empty();
        has_tune_file || names.iter().any(|name| differs(name) || is_listed(name))
    }
}
