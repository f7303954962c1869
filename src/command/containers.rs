//! Programs that run the rest of their command line inside a container.

use super::Command;
use super::forward::Inlet;
use super::grammar::Role::*;
use super::grammar::{Grammar, Opts, Syntax, Unlisted, Word, assignment};

pub enum Runtime {
    /// The caller's variables go in, unless an option says otherwise.
    Apptainer,
    /// Only the variables that options name go in.
    Docker,
    Enroot,
    /// The image is an option, not a word of its own.
    Shifter,
}

static APPTAINER: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Unlisted::Flag,
    options: &[
        ("env", SetEnv),
        ("e cleanenv C containall compat", ClearEnv),
        ("net contain oci writable", Flag),
        (
            "B bind H home o overlay S scratch W workdir pwd cwd mount app env-file hostname dns \
             network network-args netns-path security add-caps drop-caps apply-cgroups fusemount \
             no-mount pem-path authfile device cdi-dirs cpus cpu-shares cpuset-cpus cpuset-mems \
             memory memory-reservation memory-swap pids-limit blkio-weight blkio-weight-device",
            Value,
        ),
    ],
};

/// It has far fewer flags than options with a value.
static DOCKER: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Unlisted::ProbablyValue,
    options: &[
        ("e env", SetEnv),
        ("v w u p m h l a c", Value),
        (
            "i interactive t tty d detach q quiet P publish-all rm rmi init privileged read-only \
             no-healthcheck no-hosts oom-kill-disable sig-proxy replace env-host use-api-socket \
             gpu mpi cuda-mpi nccl",
            Flag,
        ),
    ],
};

static ENROOT: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Unlisted::Flag,
    options: &[("e env", SetEnv), ("c conf m mount rc", Value), ("r root w rw", Flag)],
};

static SHIFTER: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Unlisted::Flag,
    options: &[("e env", SetEnv), ("E clearenv", ClearEnv), ("i image V volume m module", Value)],
};

impl Command {
    /// Applies the options at `start`, and returns the index of the container's command.
    pub(super) fn pass_container(
        &mut self,
        runtime: &Runtime,
        words: &[Word],
        start: usize,
    ) -> Option<usize> {
        let (grammar, image_words) = match runtime {
            Runtime::Apptainer => (&APPTAINER, 1),
            Runtime::Docker => (&DOCKER, 1),
            Runtime::Enroot => (&ENROOT, 1),
            Runtime::Shifter => (&SHIFTER, 0),
        };
        let opts = grammar.read(words, start, None);
        let command = opts.end + image_words;
        // Otherwise the image chooses the program.
        words.get(command).filter(|word| !word.starts_with(b"-"))?;
        self.in_container = true;
        self.enter_container(runtime, &opts, start, command);
        Some(command)
    }

    fn enter_container(&mut self, runtime: &Runtime, opts: &Opts, start: usize, command: usize) {
        let outside = self.variables();
        let inlet = match runtime {
            Runtime::Docker | Runtime::Enroot => Some((start, Inlet::Option("--env"))),
            // Apptainer's `--env` would split and evaluate our values.
            _ => opts.has(ClearEnv).then_some((command, Inlet::EnvProgram)),
        };
        if inlet.is_some() {
            self.clear_env();
            self.forwarding.after_clearing = inlet;
        }
        let is_separator = |byte: &u8| *byte == b',' && matches!(runtime, Runtime::Apptainer);
        for item in opts.all(SetEnv).flat_map(|opt| opt.value.split(is_separator)) {
            match assignment(item) {
                Some((name, value)) => self.set(name, value),
                None => self.keep(item, &outside),
            }
        }
    }
}
