//! Whether a watcher can stand in front of each rank, with nobody the wiser.

use super::launchers::Launcher::{self, Hydra, Mpi, OpenMpi, Srun, Torchrun};
use super::line::Command;
use super::parameters::Parameters;
use super::part::{Part, find_program};
use super::word::{Word, assignment, base_name};
use crate::base::env::{Env, is_executable};

/// Space-separated names of options, or of Open MPI 5's `--runtime-options`.
type Table = [(Launcher, &'static str)];

/// Under these the launcher would copy, debug, wrap or rename the watcher in the program's place.
const ACT_ON_PROGRAM: &Table = &[
    (
        OpenMpi,
        "s preload-binary debug debugger tv stop-on-exec stop-in-init stop-in-app \
         get-stack-traces exec-agent default-exec-agent index-argv-by-rank",
    ),
    (Hydra, "gtool gtoolfile gdb tv"),
    (Srun, "bcast"),
];
const VARIABLES_ACTING_ON_PROGRAM: &Table = &[(Hydra, "I_MPI_GTOOL"), (Srun, "SLURM_BCAST")];
const PARAMETERS_ACTING_ON_PROGRAM: &str = "orte_fork_agent exec_agent odls_base_exec_agent";

/// Under these a job is meant to go on without a rank, or to start it again. Open MPI's
/// `--enable-recovery` is not among them: alone, it only hides the ranks' exit codes.
const TOLERATE_FAULTS: &Table = &[
    (OpenMpi, "with-ft continuous max-restarts"),
    (Hydra, "disable-auto-cleanup"),
    (Torchrun, "max-restarts max_restarts"),
];
const VARIABLES_TOLERATING_FAULTS: &Table =
    &[(Hydra, "MPIR_CVAR_ENABLE_FT MPICH_ENABLE_FT"), (Torchrun, "PET_MAX_RESTARTS")];
const PARAMETERS_TOLERATING_FAULTS: &str = "mpi_ft_enable orte_max_restarts";

/// What stands against watching a command's ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    NoJob,
    /// A watcher would change how the job runs, for this cause.
    InTheWay(&'static str),
    /// A rank may die without the test failing.
    ToleratesFaults,
    /// Ranks are watched under this launcher only on request.
    UnusualLauncher,
}

impl Command {
    /// `env` is the one that the whole command starts with.
    pub fn obstacle_to_watching(&self, env: &Env) -> Option<Obstacle> {
        if !self.launcher.is_external() {
            return Some(Obstacle::NoJob);
        }
        if let Some(cause) = self.why_no_place_for_watcher() {
            return Some(Obstacle::InTheWay(cause));
        }
        let requests = Requests::read(self, env);
        if requests.act_on_program() {
            Some(Obstacle::InTheWay("the launcher acts on the program itself"))
        } else if requests.tolerate_faults() {
            Some(Obstacle::ToleratesFaults)
        } else if !matches!(requests.family, OpenMpi | Hydra | Mpi | Srun) {
            Some(Obstacle::UnusualLauncher)
        } else {
            None
        }
    }

    fn why_no_place_for_watcher(&self) -> Option<&'static str> {
        let words = self.words();
        let any_part = |holds: &dyn Fn(&Part) -> bool| self.parts.iter().any(holds);
        if self.forwarding.launcher_at.is_none() {
            Some("the launcher is inside a shell string")
        } else if any_part(&|part| part.is_in_file) {
            Some("a file names the programs")
        } else if any_part(&|part| part.command.is_empty()) {
            Some("a part of the line has no program")
        } else if self.forwarding.starts_are_guessed {
            Some("an unknown option leaves in doubt where the program stands")
        } else if self.debugger || any_part(&|part| self.unwrap_part(part, &words).0.debugger) {
            Some("a debugger runs the program")
        } else if any_part(&|part| part.search_path.as_deref() != self.search_path()) {
            Some("the parts look for their programs in different folders")
        } else if self.launcher == Torchrun {
            self.python_start().err()
        } else if self.launcher.runs_python_scripts() {
            Some("this launcher hands the program to Python")
        } else if any_part(&|part| self.lacks_program(part)) {
            // The launcher has the last word on that, and its own way to say so.
            Some("the program was not found")
        } else {
            None
        }
    }

    fn lacks_program(&self, part: &Part) -> bool {
        let word = &self.argv[part.command.start];
        let file = || find_program(word, &part.env, self.search_path(), self.launcher);
        !self.is_far() && !file().is_some_and(|file| is_executable(&file))
    }
}

/// What a launcher is asked for, by its options, variables and parameters.
struct Requests<'a> {
    command: &'a Command,
    family: Launcher,
    /// Each name, and the text that follows it, which may be its value.
    options: Vec<(Word<'a>, Word<'a>)>,
    parameters: Option<Parameters<'a>>,
}

impl<'a> Requests<'a> {
    fn read(command: &'a Command, env: &'a Env) -> Self {
        let family = command.family();
        let may_be_open_mpi = matches!(family, OpenMpi | Mpi);
        let parameters = may_be_open_mpi.then(|| Parameters::read(command, env));
        let (words, mut options) = (command.words(), Vec::new());
        for (&start, part) in command.forwarding.option_starts.iter().zip(&command.parts) {
            add_options(&words[start..part.command.start], &mut options);
        }
        Self { command, family, options, parameters }
    }

    fn act_on_program(&self) -> bool {
        let Command { argv, parts, launcher_env, .. } = self.command;
        // Open MPI gives `java` its class path.
        let is_java =
            |part: &Part| base_name(argv[part.command.start].as_encoded_bytes()) == b"java";
        self.values(ACT_ON_PROGRAM).next().is_some()
            || self.names(VARIABLES_ACTING_ON_PROGRAM).any(|name| launcher_env.raw(name).is_some())
            || self.has_parameter(PARAMETERS_ACTING_ON_PROGRAM)
            || (self.parameters.is_some() && parts.iter().any(is_java))
    }

    fn tolerate_faults(&self) -> bool {
        let is_set = |name| {
            let mut values = self.command.parts.iter().filter_map(|part| part.env.get(name));
            values.any(|value| is_on(value.as_encoded_bytes()))
        };
        self.values(TOLERATE_FAULTS).any(is_on)
            || self.names(VARIABLES_TOLERATING_FAULTS).any(is_set)
            || self.has_parameter(PARAMETERS_TOLERATING_FAULTS)
    }

    /// The names in `table` that this launcher may know.
    fn names(&self, table: &'static Table) -> impl Iterator<Item = &'static str> {
        let family = self.family;
        let applies = move |of: Launcher| of == family || (family == Mpi && of.is_mpirun());
        table.iter().filter(move |(of, _)| applies(*of)).flat_map(|(_, names)| names.split(' '))
    }

    /// What follows each of the options that is in `table`.
    fn values(&self, table: &'static Table) -> impl Iterator<Item = Word<'a>> {
        let is_listed = move |name| self.names(table).any(|known| known.as_bytes() == name);
        self.options.iter().filter(move |(name, _)| is_listed(*name)).map(|(_, value)| *value)
    }

    fn has_parameter(&self, names: &str) -> bool {
        let Some(parameters) = &self.parameters else { return false };
        let is_set = |name| {
            parameters.all(name).first().is_some_and(|it| !it.is_empty() && is_on(it.as_bytes()))
        };
        names.split(' ').any(is_set)
    }
}

/// Adds the options among `words`, and the items of a `--runtime-options` list as if they were too.
fn add_options<'a>(words: &[Word<'a>], options: &mut Vec<(Word<'a>, Word<'a>)>) {
    for (at, word) in words.iter().enumerate() {
        let Some(option) = word.strip_prefix(b"--").or(word.strip_prefix(b"-")) else { continue };
        let next = words.get(at + 1).copied().unwrap_or_default();
        let (name, value) = assignment(option).unwrap_or((option, next));
        if matches!(name, b"runtime-options" | b"rtos") {
            let items = value.split(|byte| *byte == b',');
            options.extend(items.map(|item| assignment(item).unwrap_or((item, b""))));
        } else {
            options.push((name, value));
        }
    }
}

fn is_on(value: Word) -> bool {
    !["0", "false", "no", "off"].iter().any(|off| value.eq_ignore_ascii_case(off.as_bytes()))
}
