//! Whose launcher an `mpirun` or `mpiexec` is, by the file that it leads to.

use std::path::Path;

use super::launchers::Launcher;
use super::line::Command;
use super::word::base_name;

impl Command {
    /// The launcher, with a plain `mpirun` told by its file, or failing that by its file's folders.
    pub fn family(&self) -> Launcher {
        if self.launcher != Launcher::Mpi || self.launcher_in_container {
            return self.launcher;
        }
        let Some(file) = self.launcher_file() else { return Launcher::Mpi };
        let by_folders = || Launcher::family_in_path(file.as_os_str().as_encoded_bytes());
        certain_family(file).or_else(by_folders).unwrap_or(Launcher::Mpi)
    }
}

/// What the name or the neighbours of a launcher's `file` prove, once its links are followed.
pub fn certain_family(file: &Path) -> Option<Launcher> {
    let has_neighbour = |name| file.with_file_name(name).exists();
    let name = base_name(file.as_os_str().as_encoded_bytes());
    match Launcher::named(name) {
        Some(Launcher::Mpi) => match (has_neighbour("ompi_info"), has_neighbour("mpiexec.hydra")) {
            (true, false) => Some(Launcher::OpenMpi),
            (false, true) => Some(Launcher::Hydra),
            _ => None,
        },
        // `prterun` is a link to this.
        None if name == b"prte" => Some(Launcher::OpenMpi),
        named => named,
    }
}
