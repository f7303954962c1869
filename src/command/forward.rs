//! Getting a rule's variables to ranks that do not inherit the launcher's environment.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::grammar::{Opts, Role, base_name};
use super::{Command, Launcher};
use crate::base::env::Env;

/// The places in a command line where variables can be added.
#[derive(Clone, Default)]
pub struct Forwarding {
    launcher_at: usize,
    pub part_starts: Vec<usize>,
    /// The word that holds srun's `--export` list.
    export_at: Option<usize>,
    /// The launcher was told not to pass on its whole environment.
    restricted: bool,
    /// Where assignments can follow the last `env -i`.
    pub after_clearing: Option<usize>,
}

impl Forwarding {
    pub fn note(&mut self, launcher_at: usize, opts: &Opts) {
        self.launcher_at = launcher_at;
        self.export_at = opts.all(Role::Export).next_back().map(|opt| opt.at);
        self.restricted = opts.has(Role::ForwardNone) || opts.has(Role::ForwardOnly);
    }
}

impl Command {
    /// The command line with `variables` added where setting them in its environment is not enough.
    pub fn argv_forwarding(&self, variables: &BTreeMap<&str, &str>, env: &Env) -> Vec<OsString> {
        let mut argv = self.through_launcher(variables, env);
        if let Some(at) = self.forwarding.after_clearing {
            argv.splice(
                at..at,
                variables.iter().map(|(name, value)| format!("{name}={value}").into()),
            );
        }
        argv
    }

    fn through_launcher(&self, variables: &BTreeMap<&str, &str>, env: &Env) -> Vec<OsString> {
        let Forwarding { part_starts, export_at, restricted, .. } = &self.forwarding;
        let mut argv = self.argv.clone();
        // An `env -i` on the ranks' side would undo whatever the launcher passes on.
        let is_futile = self.forwarding.after_clearing > Some(self.forwarding.launcher_at);
        let inherited = !self.remote && !restricted;
        if variables.is_empty() || inherited || is_futile || !self.launcher.is_external() {
            return argv;
        }
        let assignments = variables.iter().map(|(name, value)| format!("{name}={value}"));
        let (option, starts) = match self.family(env) {
            // Open MPI 4 applies `-x` to its own part alone.
            Launcher::OpenMpi => ("-x", &part_starts[..]),
            Launcher::Hydra => ("-genv", &part_starts[..1]),
            Launcher::Pals | Launcher::Flux => ("--env", &part_starts[..]),
            Launcher::Jsrun => ("-E", &part_starts[..]),
            Launcher::Aprun => ("-e", &part_starts[..1]),
            Launcher::Srun => {
                // A comma would split the list, so such a value comes from the environment.
                let items = assignments.zip(variables.keys());
                let items = items
                    .map(|(both, name)| if both.contains(',') { (*name).into() } else { both });
                let list = crate::base::text::join(items, ",");
                match export_at {
                    Some(at) => {
                        let own = argv[*at].to_string_lossy();
                        argv[*at] = match own.strip_suffix("NONE") {
                            Some(option @ ("" | "--export=")) => format!("{option}{list}").into(),
                            _ => format!("{own},{list}").into(),
                        };
                    }
                    None => argv.insert(part_starts[0], format!("--export=ALL,{list}").into()),
                }
                return argv;
            }
            // Each node runs its own torchrun, whose ranks inherit from it.
            _ => return argv,
        };
        let words: Vec<OsString> =
            assignments.flat_map(|both| [option.into(), both.into()]).collect();
        for &start in starts.iter().rev() {
            argv.splice(start..start, words.iter().cloned());
        }
        argv
    }

    /// The file that the launcher's word leads to, through any links.
    pub fn launcher_file(&self, env: &Env) -> Option<std::path::PathBuf> {
        env.find_program(&self.argv[self.forwarding.launcher_at])?.canonicalize().ok()
    }

    /// The launcher, with a plain `mpirun` told by the file that it leads to.
    fn family(&self, env: &Env) -> Launcher {
        if self.launcher != Launcher::Mpi {
            return self.launcher;
        }
        let file = self.launcher_file(env).unwrap_or_default();
        let path = file.as_os_str().as_encoded_bytes();
        let beside_hydra =
            || file.with_file_name("mpiexec.hydra").exists().then_some(Launcher::Hydra);
        Launcher::named(base_name(path))
            .filter(|named| *named != Launcher::Mpi)
            .or_else(|| Launcher::family_in_path(path))
            .or_else(beside_hydra)
            .unwrap_or(Launcher::OpenMpi)
    }
}
