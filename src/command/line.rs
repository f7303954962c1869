//! A command line once it has been read: what it runs, and with which variables.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::given_parameter::Given;
use super::inlets::Forwarding;
use super::launchers::Launcher;
use super::part::{Part, find_program};
use super::shell::UNKNOWN;
use super::word::{Word, base_name, os};
use crate::base::env::Env;

#[derive(Clone, Default)]
pub struct Command {
    pub argv: Vec<OsString>,
    pub launcher: Launcher,
    /// As the launcher's words or SLR's variable give it.
    pub ranks: Option<usize>,
    pub remote: bool,
    /// What the command line sets for the ranks.
    pub rank_env: BTreeMap<String, String>,
    /// All that the ranks will see, and where they will start.
    pub env: Env,
    pub launcher_timeout: Option<Duration>,
    /// Whether a debugger will want to talk to the user.
    pub debugger: bool,
    /// The executable and its arguments within `argv`.
    pub(super) program: Option<Range<usize>>,
    pub(super) in_shell_string: bool,
    /// The launcher's parts, in order. Most lines have one.
    pub(super) parts: Vec<Part>,
    /// A wrapper such as `conda run` or a site's script may set variables that we cannot know.
    pub(super) has_opaque_wrapper: bool,
    pub(super) forwarding: Forwarding,
    /// What the launcher itself sees.
    pub(super) launcher_env: Env,
    pub(super) launcher_file: OnceCell<Option<PathBuf>>,
    /// Whether the launcher's options say which CPUs the ranks get.
    pub(super) chooses_binding: bool,
    pub(super) parameters: Vec<Given>,
    /// The program's files are not ours to see, and perhaps neither are the launcher's.
    pub(super) in_container: bool,
    pub(super) launcher_in_container: bool,
    /// The commands of a shell string that start ranks.
    pub(super) shell_jobs: Vec<Command>,
    /// Nothing in the shell string can build or change anything before the first of those.
    pub(super) string_begins_with_job: bool,
}

/// The ranks' variables at some point of the command line.
pub(super) struct SavedVariables {
    pub all: Env,
    set_by_command: BTreeMap<String, String>,
}

impl Command {
    pub(super) fn variables(&self) -> SavedVariables {
        SavedVariables { all: self.env.clone(), set_by_command: self.rank_env.clone() }
    }

    /// Lets a variable through as it was `before` the environment was emptied.
    pub(super) fn keep(&mut self, name: Word, before: &SavedVariables) {
        let Some(value) = before.all.raw(os(name)) else { return };
        if before.set_by_command.contains_key(&*String::from_utf8_lossy(name)) {
            self.set(name, value.as_bytes());
        } else {
            self.env.set(os(name), value);
        }
    }

    pub(super) fn set(&mut self, name: Word, value: Word) {
        let text = |word| String::from_utf8_lossy(word).into_owned();
        self.rank_env.insert(text(name), text(value));
        self.env.set(os(name), os(value));
    }

    pub(super) fn unset(&mut self, name: Word) {
        self.rank_env.remove(&*String::from_utf8_lossy(name));
        self.env.unset(os(name));
    }

    pub(super) fn clear_env(&mut self) {
        self.rank_env.clear();
        self.env.clear();
    }

    /// The test program's word, unless it is named only in a file or a shell string.
    pub fn executable(&self) -> Option<&OsStr> {
        let program = self.program.as_ref().filter(|_| !self.in_shell_string)?;
        Some(&self.argv[program.start])
    }

    pub fn executable_name(&self) -> Option<Cow<'_, str>> {
        Some(String::from_utf8_lossy(base_name(self.executable()?.as_bytes())))
    }

    /// The file that the executable's word names.
    pub fn executable_file(&self) -> Option<PathBuf> {
        let word = self.executable()?;
        find_program(word, &self.env, self.search_path(), self.launcher)
    }

    /// The launcher's own list of folders to look for the program in.
    pub fn search_path(&self) -> Option<&OsStr> {
        self.parts.first()?.search_path.as_deref()
    }

    /// Whether the ranks may see other files than we do.
    pub fn is_far(&self) -> bool {
        self.remote || self.launcher_in_container
    }

    /// This command as it will be once a rule's `variables` are set for its launcher and ranks.
    pub fn with_variables(&self, variables: &BTreeMap<&str, &str>) -> Cow<'_, Self> {
        let mut command = Cow::Borrowed(self);
        for (name, value) in variables {
            command.to_mut().set_everywhere(name, value);
        }
        command
    }

    fn set_everywhere(&mut self, name: &str, value: &str) {
        self.env.set(name, value);
        self.launcher_env.set(name, value);
        self.launcher_file.take();
        self.parts.iter_mut().for_each(|part| part.env.set(name, value));
        self.shell_jobs.iter_mut().for_each(|job| job.set_everywhere(name, value));
    }

    pub(super) fn words(&self) -> Vec<Word<'_>> {
        self.argv.iter().map(|word| word.as_bytes()).collect()
    }

    /// What srun exports when it has no `--export`. `sbatch --export` sets this.
    pub(super) fn default_export(&self) -> Option<String> {
        ["SRUN_EXPORT_ENV", "SLURM_EXPORT_ENV"].iter().find_map(|name| self.launcher_env.text(name))
    }

    /// The file that the launcher's word leads to, through any links.
    pub(super) fn launcher_file(&self) -> Option<&Path> {
        let word = &self.argv[self.forwarding.launcher_at?];
        let find = || self.launcher_env.find_program(word)?.canonicalize().ok();
        self.launcher_file.get_or_init(find).as_deref()
    }

    /// Whether what stands in the program's place is known only once the shell runs.
    pub(super) fn has_unknown_program(&self) -> bool {
        self.executable().is_some_and(|word| base_name(word.as_encoded_bytes()).contains(&UNKNOWN))
    }

    /// The program and its arguments; the whole command if there is no telling which those are.
    pub fn program_words(&self) -> &[OsString] {
        self.program.clone().map_or(&self.argv, |program| &self.argv[program])
    }

    /// A name for a test that was given none.
    pub fn implied_name(&self) -> OsString {
        let words: Vec<Word> = self.program_words().iter().map(|word| word.as_bytes()).collect();
        let filter = words.iter().rev().find_map(|word| word.strip_prefix(b"--gtest_filter="));
        match (filter.filter(|filter| !filter.is_empty()), words.split_first()) {
            (Some(filter), _) => os(filter).into(),
            (None, Some((program, arguments))) => {
                os(&[&[base_name(program)], arguments].concat().join(&b' ')).into()
            }
            (None, None) => OsString::new(),
        }
    }
}
