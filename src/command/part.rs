//! One part of a launcher's line. `mpirun -n 1 a : -n 3 b` has two.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::grammar::{Opts, Role};
use super::launchers::Launcher;
use super::word::os;
use crate::base::env::{Env, is_executable};

#[derive(Clone)]
pub struct Part {
    /// The words that the launcher runs, wrappers included.
    pub command: Range<usize>,
    /// What the launcher starts them with, and where.
    pub env: Env,
    /// The launcher's own list of folders to look for the program in.
    pub search_path: Option<OsString>,
    /// A file names the programs, and `command` does not.
    pub is_in_file: bool,
}

impl Part {
    /// The part that has these options, and whose last word is before `end`.
    pub fn new(opts: &Opts, end: usize, mut env: Env) -> Self {
        if let Some(folder) = opts.last(Role::Folder) {
            env.enter(os(folder));
        }
        Self {
            command: opts.end..end,
            env,
            search_path: opts.last(Role::SearchPath).map(|path| os(path).into()),
            is_in_file: opts.has(Role::PartsFile) || opts.has(Role::ProgramsInFile),
        }
    }
}

/// The file that `launcher` would run for `word`.
pub fn find_program(
    word: &OsStr,
    env: &Env,
    search_path: Option<&OsStr>,
    launcher: Launcher,
) -> Option<PathBuf> {
    let in_folder = |folder: &Path| Some(env.path(folder).join(word)).filter(|f| is_executable(f));
    let mut first = search_path.iter().flat_map(std::env::split_paths);
    first
        .find_map(|folder| in_folder(&folder))
        .or_else(|| env.find_program(word))
        // Open MPI looks in the working folder too.
        .or_else(|| in_folder(Path::new(".")).filter(|_| launcher.is_mpirun()))
}
