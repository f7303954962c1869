//! Getting a rule's variables to ranks that do not inherit the launcher's environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::grammar::{Opts, Role, base_name};
use super::parameters::Parameters;
use super::{Command, Launcher};
use crate::base::env::Env;
use crate::base::text::join;

type Variables<'a> = BTreeMap<&'a str, &'a str>;

/// How variables are written at some place in a command line.
#[derive(Clone, Copy)]
pub enum Inlet {
    /// `A=b`, for an `env` that is there already.
    Assignments,
    /// `env A=b`
    EnvProgram,
    /// `OPTION A=b`
    Option(&'static str),
}

impl Inlet {
    fn words(self, variables: &Variables) -> Vec<OsString> {
        let assignments = variables.iter().map(|(name, value)| format!("{name}={value}").into());
        match self {
            Self::Assignments => assignments.collect(),
            Self::EnvProgram => ["env".into()].into_iter().chain(assignments).collect(),
            Self::Option(option) => assignments.flat_map(|both| [option.into(), both]).collect(),
        }
    }
}

/// The places in a command line where variables can be added.
#[derive(Clone, Default)]
pub struct Forwarding {
    /// Unset if the launcher is not among the command's own words.
    launcher_at: Option<usize>,
    /// Where each part's options begin.
    option_starts: Vec<usize>,
    /// Where each part's command begins.
    command_starts: Vec<usize>,
    /// The word after the first part's last option.
    options_end: usize,
    /// The word that holds srun's `--export` list.
    export_at: Option<usize>,
    /// The launcher was told not to pass on its whole environment.
    restricted: bool,
    /// What follows the last wrapper that empties the environment.
    pub after_clearing: Option<(usize, Inlet)>,
}

impl Forwarding {
    pub fn note_launcher(&mut self, at: usize, opts: &Opts) {
        self.launcher_at = Some(at);
        self.options_end = opts.found.last().map_or(self.option_starts[0], |opt| opt.at + 1);
        self.export_at = opts.all(Role::Export).next_back().map(|opt| opt.at);
        self.restricted = opts.has(Role::ForwardNone) || opts.has(Role::ForwardOnly);
    }

    pub fn note_part(&mut self, start: usize, opts: &Opts) {
        self.option_starts.push(start);
        self.command_starts.push(opts.end);
    }

    pub fn has_several_parts(&self) -> bool {
        self.option_starts.len() > 1
    }
}

impl Command {
    /// The command line with `variables` added where setting them in its environment is not enough.
    pub fn argv_forwarding(&self, variables: &Variables, env: &Env) -> Vec<OsString> {
        let mut argv = self.argv.clone();
        if variables.is_empty() {
            return argv;
        }
        let Forwarding { launcher_at, after_clearing, restricted, .. } = self.forwarding;
        // Emptying the environment on the ranks' side would undo whatever the launcher passes on.
        let reaches_ranks = |at| after_clearing.is_none_or(|(cleared_at, _)| cleared_at <= at);
        if launcher_at.is_some_and(reaches_ranks) && (self.remote || restricted) {
            self.forward_through_launcher(&mut argv, variables, env);
        }
        if let Some((at, inlet)) = after_clearing {
            insert(&mut argv, &[at], &inlet.words(variables));
        }
        argv
    }

    fn forward_through_launcher(&self, argv: &mut Vec<OsString>, variables: &Variables, env: &Env) {
        let Forwarding { option_starts, command_starts, .. } = &self.forwarding;
        let (inlet, places) = match self.family() {
            Launcher::OpenMpi if self.extend_env_list(argv, variables, env) => return,
            // Open MPI 4 applies `-x` to its own part alone.
            Launcher::OpenMpi => (Inlet::Option("-x"), &option_starts[..]),
            Launcher::Hydra => (Inlet::Option("-genv"), &option_starts[..1]),
            Launcher::Pals => (Inlet::Option("--env"), &option_starts[..]),
            Launcher::Jsrun => (Inlet::Option("-E"), &option_starts[..]),
            Launcher::Aprun => (Inlet::Option("-e"), &option_starts[..1]),
            Launcher::Srun => return self.extend_export(argv, variables),
            // Last, since flux applies its rules in order and one of the user's may remove ours.
            Launcher::Flux => {
                return insert(argv, &[self.forwarding.options_end], &flux_options(variables));
            }
            // There is no telling which options the launcher behind these takes.
            Launcher::Mpi | Launcher::Lrun | Launcher::Ibrun if self.program.is_some() => {
                (Inlet::EnvProgram, &command_starts[..])
            }
            // horovodrun passes on all it has, and each node runs its own torchrun or accelerate.
            _ => return,
        };
        insert(argv, places, &inlet.words(variables));
    }

    /// Open MPI 4 refuses `-x` beside `mca_base_env_list`, so if there is such a list we join it.
    fn extend_env_list(&self, argv: &mut Vec<OsString>, variables: &Variables, env: &Env) -> bool {
        const LIST: &str = "mca_base_env_list";
        let parameters = Parameters::read(self, env);
        let value = |name| parameters.all(name).into_iter().next();
        let Some(own) = value(LIST) else { return false };
        let delimiter = value("mca_base_env_list_delimiter").unwrap_or(";".into());
        // A bare name takes the launcher's value, which may then hold the delimiter.
        let items = [&*own].into_iter().chain(variables.keys().copied());
        let list = join(items.filter(|item| !item.is_empty()), &delimiter).into();
        match parameters.word_of(LIST) {
            Some(at) => argv[at] = list,
            None => {
                let option = ["--mca".into(), LIST.into(), list];
                insert(argv, &self.forwarding.option_starts[..1], &option);
            }
        }
        true
    }

    /// Adds to srun's `--export` list, or to the list that srun would take from its environment.
    fn extend_export(&self, argv: &mut Vec<OsString>, variables: &Variables) {
        // srun splits the list at commas and heeds quotes, so such a value goes by name alone.
        let items = variables.iter().map(|(name, value)| match value.contains([',', '"', '\'']) {
            true => name.to_string(),
            false => format!("{name}={value}"),
        });
        let ours = join(items, ",");
        let extended = |word: &str| {
            let (option, own) = word.split_at(word.find("--export=").map_or(0, |_| 9));
            // srun reads no further than a NONE.
            let own = own.split(',').take_while(|item| !item.eq_ignore_ascii_case("NONE"));
            format!("{option}{}", join(own.chain([&*ours]), ",")).into()
        };
        match self.forwarding.export_at {
            Some(at) => argv[at] = extended(&argv[at].to_string_lossy()),
            None => {
                let own = self.default_export().unwrap_or("ALL".into());
                argv.insert(self.forwarding.option_starts[0], extended(&format!("--export={own}")));
            }
        }
    }

    /// What srun exports when it has no `--export`. `sbatch --export` sets this.
    pub(super) fn default_export(&self) -> Option<String> {
        ["SRUN_EXPORT_ENV", "SLURM_EXPORT_ENV"].iter().find_map(|name| self.launcher_env.text(name))
    }

    /// The file that the launcher's word leads to, through any links.
    pub(super) fn launcher_file(&self) -> Option<PathBuf> {
        let word = &self.argv[self.forwarding.launcher_at?];
        self.launcher_env.find_program(word)?.canonicalize().ok()
    }

    /// The launcher, with a plain `mpirun` told by the file that it leads to, if that tells.
    fn family(&self) -> Launcher {
        if self.launcher != Launcher::Mpi || self.launcher_in_container {
            return self.launcher;
        }
        let file = self.launcher_file().unwrap_or_default();
        let path = file.as_os_str().as_encoded_bytes();
        let by_neighbour = || {
            let neighbours = [("mpiexec.hydra", Launcher::Hydra), ("ompi_info", Launcher::OpenMpi)];
            let found = neighbours.into_iter().find(|(name, _)| file.with_file_name(name).exists());
            found.map(|(_, family)| family)
        };
        match Launcher::named(base_name(path)) {
            Some(Launcher::Mpi) => Launcher::family_in_path(path).or_else(by_neighbour),
            named => named,
        }
        .unwrap_or(Launcher::Mpi)
    }
}

fn flux_options(variables: &Variables) -> Vec<OsString> {
    // flux expands `$NAME`, which can be escaped, and `{{tag}}`, which cannot.
    let rule = |(name, value): (&&str, &&str)| match value.contains("{{") {
        true => name.into(),
        false => format!("{name}={}", value.replace('$', "$$")).into(),
    };
    variables.iter().flat_map(|variable| ["--env".into(), rule(variable)]).collect()
}

/// Puts `words` at each of the ascending `places`.
fn insert(argv: &mut Vec<OsString>, places: &[usize], words: &[OsString]) {
    for &at in places.iter().rev() {
        argv.splice(at..at, words.iter().cloned());
    }
}
