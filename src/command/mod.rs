//! What a command line means: its launcher, executable, ranks, hosts and the ranks' variables.

mod binder;
mod complaint;
mod containers;
mod forward;
mod grammar;
mod hosts;
mod launch;
mod launchers;
mod listing;
mod nested;
mod never_ran;
mod open_mpi;
mod parameters;
mod python_size;
pub mod rank;
mod shell;
mod size;
mod tables;
mod unlisted;
mod wrappers;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use complaint::Complaint;
use grammar::{Word, base_name};
pub use hosts::{Allocation, sum};
pub use launchers::Launcher;
pub use open_mpi::Separation;
pub(crate) use shell::is_shell;

use crate::base::env::{Env, is_executable};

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
    program: Option<Range<usize>>,
    in_shell_string: bool,
    search_path: Option<OsString>,
    forwarding: forward::Forwarding,
    /// What the launcher itself sees.
    launcher_env: Env,
    /// Whether the launcher's options say which CPUs the ranks get.
    chooses_binding: bool,
    parameters: Vec<parameters::Given>,
    /// The program's files are not ours to see, and perhaps neither are the launcher's.
    in_container: bool,
    launcher_in_container: bool,
    /// The commands of a shell string that start ranks.
    shell_jobs: Vec<Command>,
}

/// The ranks' variables at some point of the command line.
struct Variables {
    all: Env,
    set_by_command: BTreeMap<String, String>,
}

fn os(word: Word<'_>) -> &OsStr {
    OsStr::from_bytes(word)
}

impl Command {
    pub fn read(argv: Vec<OsString>, env: &Env) -> Self {
        Self::read_at_depth(argv, env, 0)
    }

    /// `depth` counts the commands that this one stands inside.
    fn read_at_depth(argv: Vec<OsString>, env: &Env, depth: usize) -> Self {
        let mut command = Self { env: env.clone(), ..Self::default() };
        let words: Vec<Word> = argv.iter().map(|word| word.as_bytes()).collect();
        command.program = command.find_program(&words).filter(|program| !program.is_empty());
        if let Some(program) = command.program.clone() {
            command.read_nested(&words, program, depth);
        }
        if command.env.get("ROCSHMEM_SLR_NP").is_some() {
            command.ranks = command.ranks.or(command.env.number("ROCSHMEM_SLR_NP"));
            if command.launcher == Launcher::None {
                command.launcher = Launcher::Slr;
            }
        }
        command.argv = argv;
        command
    }

    /// Applies the wrappers and the launcher, and returns the words that they run.
    fn find_program(&mut self, words: &[Word]) -> Option<Range<usize>> {
        let at = self.pass_wrappers(words, 0);
        let launcher_at = |at| Some((at, Launcher::recognise(&words[at..], &self.env)?));
        let hidden_at = |at| Some(at + binder::hidden_program(&words[at..], &self.env)?);
        let (at, (launcher, name_length)) = match launcher_at(at) {
            Some(found) => found,
            None => {
                let Some(hidden) = hidden_at(at) else { return Some(at..words.len()) };
                // The unknown wrapper may stand before the launcher.
                let Some(found) = (at + 1..hidden).find_map(launcher_at) else {
                    return Some(hidden..words.len());
                };
                found
            }
        };
        self.launcher = launcher;
        self.launcher_in_container = self.in_container;
        let part = self.read_launch(words, at, at + name_length)?;
        let at = self.pass_wrappers(&words[..part.end], part.start);
        let hidden = binder::hidden_program(&words[at..part.end], &self.env);
        Some(at + hidden.unwrap_or(0)..part.end)
    }

    fn variables(&self) -> Variables {
        Variables { all: self.env.clone(), set_by_command: self.rank_env.clone() }
    }

    /// Lets a variable through as it was `before` the environment was emptied.
    fn keep(&mut self, name: Word, before: &Variables) {
        let Some(value) = before.all.raw(os(name)) else { return };
        if before.set_by_command.contains_key(&*String::from_utf8_lossy(name)) {
            self.set(name, value.as_bytes());
        } else {
            self.env.set(os(name), value);
        }
    }

    fn set(&mut self, name: Word, value: Word) {
        let text = |word| String::from_utf8_lossy(word).into_owned();
        self.rank_env.insert(text(name), text(value));
        self.env.set(os(name), os(value));
    }

    fn unset(&mut self, name: Word) {
        self.rank_env.remove(&*String::from_utf8_lossy(name));
        self.env.unset(os(name));
    }

    fn clear_env(&mut self) {
        self.rank_env.clear();
        self.env.clear();
    }

    /// The test program's word, unless it is named only in a file or a shell string.
    pub fn executable(&self) -> Option<&OsStr> {
        let program = self.program.as_ref().filter(|_| !self.in_shell_string)?;
        Some(&self.argv[program.start])
    }

    pub fn executable_name(&self) -> Option<std::borrow::Cow<'_, str>> {
        Some(String::from_utf8_lossy(base_name(self.executable()?.as_bytes())))
    }

    /// The file that the executable's word names.
    pub fn executable_file(&self) -> Option<PathBuf> {
        let word = self.executable()?;
        let in_folder =
            |folder: &Path| Some(self.env.path(folder).join(word)).filter(|f| is_executable(f));
        let mut extra = self.search_path.iter().flat_map(std::env::split_paths);
        extra
            .find_map(|folder| in_folder(&folder))
            .or_else(|| self.env.find_program(word))
            // Open MPI looks in the working folder too.
            .or_else(|| in_folder(Path::new(".")).filter(|_| self.launcher.is_mpirun()))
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
