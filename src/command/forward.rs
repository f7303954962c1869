//! Getting a rule's variables to ranks that do not inherit the launcher's environment.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::inlets::{Forwarding, Inlet};
use super::insertions::Insertions;
use super::launchers::Launcher;
use super::line::Command;
use super::parameters::Parameters;
use crate::base::env::Env;
use crate::base::text::join;

pub(super) type RuleVariables<'a> = BTreeMap<&'a str, &'a str>;

impl Command {
    /// The command line with `variables` added where setting them in its environment is not enough.
    pub fn argv_forwarding(&self, variables: &RuleVariables, env: &Env) -> Vec<OsString> {
        self.forward(variables, env).into_argv()
    }

    pub(super) fn forward(&self, variables: &RuleVariables, env: &Env) -> Insertions {
        let mut argv = Insertions::new(self.argv.clone());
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
            argv.add(&[at], &words_for(inlet, variables));
        }
        argv
    }

    fn forward_through_launcher(
        &self,
        argv: &mut Insertions,
        variables: &RuleVariables,
        env: &Env,
    ) {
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
                return argv.add(&[self.forwarding.options_end], &flux_options(variables));
            }
            // There is no telling which options the launcher behind these takes.
            Launcher::Mpi | Launcher::Lrun | Launcher::Ibrun if self.program.is_some() => {
                (Inlet::EnvProgram, &command_starts[..])
            }
            // horovodrun passes on all it has, and each node runs its own torchrun or accelerate.
            _ => return,
        };
        argv.add(places, &words_for(inlet, variables));
    }

    /// Open MPI 4 refuses `-x` beside `mca_base_env_list`, so if there is such a list we join it.
    fn extend_env_list(&self, argv: &mut Insertions, variables: &RuleVariables, env: &Env) -> bool {
        const LIST: &str = "mca_base_env_list";
        let parameters = Parameters::read(self, env);
        let value = |name| parameters.all(name).into_iter().next();
        let Some(own) = value(LIST) else { return false };
        let delimiter = value("mca_base_env_list_delimiter").unwrap_or(";".into());
        // A bare name takes the launcher's value, which may then hold the delimiter.
        let items = [&*own].into_iter().chain(variables.keys().copied());
        let list = join(items.filter(|item| !item.is_empty()), &delimiter).into();
        match parameters.word_of(LIST) {
            Some(at) => argv.words[at] = list,
            None => {
                let option = ["--mca".into(), LIST.into(), list];
                argv.add(&self.forwarding.option_starts[..1], &option);
            }
        }
        true
    }

    /// Adds to srun's `--export` list, or to the list that srun would take from its environment.
    fn extend_export(&self, argv: &mut Insertions, variables: &RuleVariables) {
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
            Some(at) => argv.words[at] = extended(&argv.words[at].to_string_lossy()),
            None => {
                let own = self.default_export().unwrap_or("ALL".into());
                let option = extended(&format!("--export={own}"));
                argv.add(&self.forwarding.option_starts[..1], &[option]);
            }
        }
    }
}

fn words_for(inlet: Inlet, variables: &RuleVariables) -> Vec<OsString> {
    let assignments = variables.iter().map(|(name, value)| format!("{name}={value}").into());
    match inlet {
        Inlet::Assignments => assignments.collect(),
        Inlet::EnvProgram => ["env".into()].into_iter().chain(assignments).collect(),
        Inlet::Option(option) => assignments.flat_map(|both| [option.into(), both]).collect(),
    }
}

fn flux_options(variables: &RuleVariables) -> Vec<OsString> {
    // flux expands `$NAME`, which can be escaped, and `{{tag}}`, which cannot.
    let rule = |(name, value): (&&str, &&str)| match value.contains("{{") {
        true => name.into(),
        false => format!("{name}={}", value.replace('$', "$$")).into(),
    };
    variables.iter().flat_map(|variable| ["--env".into(), rule(variable)]).collect()
}
