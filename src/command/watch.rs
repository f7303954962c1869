//! Whether a watcher can stand in front of each rank, and the command line with one there.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::launchers::Launcher;
use super::line::Command;
use super::parameters::Parameters;
use super::word::{Word, assignment, base_name};
use crate::base::env::{Env, is_executable};

/// Options under which the launcher copies, debugs or renames the program, and so would the watcher.
const ACT_ON_PROGRAM: [(Launcher, &str); 3] = [
    (Launcher::OpenMpi, "s preload-binary debug debugger tv stop-on-exec index-argv-by-rank"),
    (Launcher::Hydra, "gtool gtoolfile gdb tv"),
    (Launcher::Srun, "bcast send-libs"),
];

/// Options under which a job is meant to outlive a rank.
const TOLERATE_FAULTS: [(Launcher, &str); 2] = [
    (Launcher::OpenMpi, "with-ft enable-recovery continuous max-restarts"),
    (Launcher::Hydra, "disable-auto-cleanup"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Watchable {
    ByDefault,
    OnRequest,
    /// For this cause.
    Never(&'static str),
}

impl Command {
    /// `env` is the one that the whole command starts with.
    pub fn watchable(&self, env: &Env) -> Watchable {
        use Launcher::{Hydra, Mpi, OpenMpi, Srun};
        if let Some(cause) = self.obstacle_to_watching() {
            return Watchable::Never(cause);
        }
        let is_usual = matches!(self.launcher, OpenMpi | Hydra | Mpi | Srun);
        if is_usual && !self.tolerates_faults(env) {
            Watchable::ByDefault
        } else {
            Watchable::OnRequest
        }
    }

    fn obstacle_to_watching(&self) -> Option<&'static str> {
        let forwarding = &self.forwarding;
        if forwarding.launcher_at.is_none() {
            return Some("the command's own words hold no launcher");
        }
        let has_later_paths =
            forwarding.has_several_parts() && self.has_option(&[(self.launcher, "path")]);
        if self.program.is_none() {
            Some("a file names the program")
        } else if self.launcher.runs_python_scripts() {
            Some("this launcher hands the program to Python")
        } else if self.debugger {
            Some("a debugger runs the program")
        } else if self.has_option(&ACT_ON_PROGRAM)
            || has_later_paths
            || self.is_changed_by_launcher()
        {
            Some("the launcher acts on the program itself")
        } else if forwarding.has_unknown_option && (self.is_far() || forwarding.has_several_parts())
        {
            Some("an unknown option leaves in doubt where the program stands")
        } else if self.lacks_program() {
            // The launcher has the last word on that, and its own way to say so.
            Some("the program was not found")
        } else {
            None
        }
    }

    /// Whether the ranks may see other files than we do.
    pub fn is_far(&self) -> bool {
        self.remote || self.launcher_in_container
    }

    /// The launcher's own list of folders to look for the program in.
    pub fn search_path(&self) -> Option<&OsStr> {
        self.search_path.as_deref()
    }

    fn lacks_program(&self) -> bool {
        let follows_launcher = self.program.as_ref().map(|at| at.start)
            == self.forwarding.command_starts.first().copied();
        let is_missing = || !self.executable_file().is_some_and(|file| is_executable(&file));
        follows_launcher && !self.is_far() && self.executable().is_some() && is_missing()
    }

    /// Open MPI gives `java` its class path, and srun has a variable for `--bcast`.
    fn is_changed_by_launcher(&self) -> bool {
        let mut programs =
            self.forwarding.command_starts.iter().filter_map(|at| self.argv.get(*at));
        match self.launcher {
            Launcher::Srun => self.launcher_env.get("SLURM_BCAST").is_some(),
            _ => {
                self.may_be_open_mpi() && programs.any(|word| base_name(word.as_bytes()) == b"java")
            }
        }
    }

    fn tolerates_faults(&self, env: &Env) -> bool {
        let is_on = |value: &str| !["0", "false", "no"].contains(&value);
        let by_parameter = || {
            let parameters = Parameters::read(self, env);
            let mut values = ["mpi_ft_enable", "orte_enable_recovery"]
                .into_iter()
                .flat_map(|name| parameters.all(name));
            values.any(|value| is_on(&value))
        };
        let is_switched_off =
            self.option_words().any(|word| matches!(word, b"no" | b"--with-ft=no"));
        (self.has_option(&TOLERATE_FAULTS) && !is_switched_off)
            || self.option_words().any(|word| word.windows(11).any(|part| part == b"recoverable"))
            || self.env.text("MPIR_CVAR_ENABLE_FT").is_some_and(|value| is_on(&value))
            || (self.may_be_open_mpi() && by_parameter())
    }

    fn has_option(&self, table: &[(Launcher, &str)]) -> bool {
        let applies = |launcher| {
            launcher == self.launcher
                || (self.launcher == Launcher::Mpi && Launcher::is_mpirun(launcher))
        };
        let listed = || {
            table
                .iter()
                .filter(|(launcher, _)| applies(*launcher))
                .flat_map(|(_, names)| names.split(' '))
        };
        self.option_words().filter_map(|word| word.strip_prefix(b"-")).any(|word| {
            let word = word.strip_prefix(b"-").unwrap_or(word);
            let name = assignment(word).map_or(word, |(name, _)| name);
            listed().any(|known| known.as_bytes() == name)
        })
    }

    /// The launcher's options and their values, in all parts.
    fn option_words(&self) -> impl Iterator<Item = Word<'_>> {
        let parts = self.forwarding.option_starts.iter().zip(&self.forwarding.command_starts);
        parts.flat_map(|(start, end)| &self.argv[*start..*end]).map(|word| word.as_bytes())
    }

    /// As `argv_forwarding`, with the words of `watcher` before the command of each part.
    pub fn argv_watched(
        &self,
        watcher: &[OsString],
        variables: &BTreeMap<&str, &str>,
        env: &Env,
    ) -> Vec<OsString> {
        // Forwarding moves words, so each command is first marked with a byte that no word has.
        let mut marked = self.clone();
        for at in &self.forwarding.command_starts {
            if let Some(word) = marked.argv.get_mut(*at).filter(|word| *word != ":") {
                *word = ["\0".as_ref(), word.as_os_str()].join("".as_ref());
            }
        }
        let mut argv = Vec::new();
        for word in marked.argv_forwarding(variables, env) {
            match word.as_bytes().strip_prefix(b"\0") {
                Some(command) => {
                    argv.extend(watcher.iter().cloned().chain([OsStr::from_bytes(command).into()]))
                }
                None => argv.push(word),
            }
        }
        argv
    }
}
