//! Finding a rank's program, and naming it, as its launcher would have.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::env::{Env, is_executable};
use crate::base::sys;
use crate::roster::Brief;

pub struct Program {
    pub file: OsString,
    pub argv: Vec<OsString>,
}

impl Program {
    pub fn find(command: &[OsString], brief: &Brief) -> Self {
        let (word, mut argv) = (&command[0], command.to_vec());
        if brief.under_slurm {
            argv[0] = as_slurm_would(word).map_or_else(|| word.clone(), PathBuf::into_os_string);
            // A word that was not found on PATH names a file in the working folder.
            let is_bare = !argv[0].as_bytes().contains(&b'/');
            let file = Path::new(if is_bare { "." } else { "" }).join(&argv[0]);
            return Self { file: file.into(), argv };
        }
        let is_open_mpi = Env::default().get("OMPI_COMM_WORLD_RANK").is_some();
        if is_open_mpi {
            name_to_open_mpi(command);
        }
        let is_bare = !word.as_bytes().contains(&b'/');
        let found = is_bare.then(|| {
            let mut first = brief.search_path.iter().flat_map(std::env::split_paths);
            let found = first.find_map(|folder| in_folder(&folder, word));
            let found = found.or_else(|| Env::default().find_program(word));
            // Open MPI looks in the working folder last.
            found.or_else(|| in_folder(".".as_ref(), word).filter(|_| is_open_mpi))
        });
        Self { file: found.flatten().map_or_else(|| word.clone(), PathBuf::into_os_string), argv }
    }
}

/// Slurm puts the whole path in the program's place. It searches PATH even for `bin/test`.
fn as_slurm_would(word: &OsStr) -> Option<PathBuf> {
    match word.as_bytes().first()? {
        b'/' => None,
        b'.' => Some(std::env::current_dir().ok()?.join(word)),
        _ => std::env::split_paths(&Env::default().raw("PATH")?)
            .filter(|folder| !folder.as_os_str().is_empty())
            .find_map(|folder| in_folder(&folder, word)),
    }
}

fn in_folder(folder: &Path, word: &OsStr) -> Option<PathBuf> {
    Some(folder.join(word)).filter(|file| is_executable(file))
}

/// Open MPI fills `MPI_INFO_ENV` from these, and took the watcher for the program.
fn name_to_open_mpi(command: &[OsString]) {
    let [name, arguments] = ["OMPI_COMMAND", "OMPI_ARGV"].map(OsStr::new);
    if Env::default().raw(name).is_some() {
        sys::set_variable(name, Path::new(&command[0]).file_name().unwrap_or_default());
    }
    match &command[1..] {
        _ if Env::default().raw(arguments).is_none() => {}
        [] => sys::remove_variable(arguments),
        words => sys::set_variable(arguments, &words.join(" ".as_ref())),
    }
}
