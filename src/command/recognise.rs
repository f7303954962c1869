//! Which launcher a command begins with, by its name and by its options.

use super::grammar::Role::{Module, PartsFile};
use super::launchers::Launcher;
use super::tables::PYTHON;
use super::word::{Word, base_name, number};
use crate::base::env::Env;

impl Launcher {
    /// The launcher that `words` begin with, and how many words name it.
    pub fn recognise(words: &[Word], env: &Env) -> Option<(Self, usize)> {
        let (first, rest) = words.split_first()?;
        let name = base_name(first);
        Some(match (name, rest) {
            (b"flux", [b"run", ..]) => (Self::Flux, 2),
            (b"flux", [b"mini", b"run", ..]) => (Self::Flux, 3),
            (b"mpirun" | b"mpiexec" | b"mpiexecjl", _) => (Self::family(words, env), 1),
            (b"lrun", _) => (Self::Lrun, 1),
            (b"ibrun", _) => (Self::Ibrun, 1),
            (b"deepspeed", _) => (Self::Deepspeed, 1),
            (b"accelerate", [b"launch", ..]) => (Self::Accelerate, 2),
            (b"accelerate-launch", _) => (Self::Accelerate, 1),
            (b"horovodrun", _) => (Self::Horovodrun, 1),
            _ if name.starts_with(b"python") => {
                let opts = PYTHON.read(words, 1, None);
                let module = opts.all(Module).next()?;
                (Self::of_python_module(module.value)?, module.at + 1)
            }
            _ => (Self::named(name)?, 1),
        })
    }

    fn of_python_module(module: Word) -> Option<Self> {
        Some(match module {
            b"torch.distributed.run" | b"torch.distributed.launch" => Self::Torchrun,
            b"deepspeed.launcher.runner" => Self::Deepspeed,
            b"accelerate.commands.launch" => Self::Accelerate,
            b"horovod.runner.launch" => Self::Horovodrun,
            _ => return None,
        })
    }

    /// Three families install an `mpiexec`. Take the one whose grammar makes most sense of the
    /// options; among equals, the one that the path names.
    fn family(words: &[Word], env: &Env) -> Self {
        let oddities = |family: Self, env| {
            let is_no_program = |word: &Word| number(word).is_some() || *word == b"all";
            let of_part = |part: &[Word]| {
                let opts = family.grammar().read(part, 0, env);
                let lacks_program =
                    part.get(opts.end).is_none_or(is_no_program) && !opts.has(PartsFile);
                opts.unlisted + usize::from(lacks_program)
            };
            words[1..].split(|word| *word == b":").map(of_part).sum::<usize>()
        };
        let score = |env| [Self::OpenMpi, Self::Hydra, Self::Pals].map(|f| (f, oddities(f, env)));
        let mut scores = score(None);
        // Files are consulted only about an option that no family knows.
        if scores.iter().all(|(_, oddities)| *oddities > 0) {
            scores = score(Some(env));
        }
        let least = scores.iter().map(|(_, score)| *score).min();
        let fits = |family| scores.iter().any(|&(f, score)| f == family && Some(score) == least);
        let named = Self::family_in_path(words[0]).filter(|family| fits(*family));
        named.unwrap_or(match (fits(Self::OpenMpi), fits(Self::Hydra)) {
            (true, true) => Self::Mpi,
            (true, false) => Self::OpenMpi,
            (false, true) => Self::Hydra,
            (false, false) => Self::Pals,
        })
    }
}
