//! The launchers: telling them apart by name and by their options.

use serde::Serialize;

use super::grammar::Role::{Module, PartsFile};
use super::grammar::{Grammar, Word, base_name, contains, number};
use super::tables::*;
use crate::base::env::Env;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum Launcher {
    OpenMpi,
    Hydra,
    /// `mpirun` or `mpiexec`, with nothing to tell the family by.
    Mpi,
    Srun,
    Flux,
    Jsrun,
    Lrun,
    Ibrun,
    Aprun,
    /// Cray's `mpiexec`. Users know it by the name of its predecessor, `aprun`.
    Pals,
    Torchrun,
    Deepspeed,
    Accelerate,
    Horovodrun,
    /// rocSHMEM's own: the program forks its ranks.
    Slr,
    /// A shell string may start a job, but we cannot tell how.
    Unknown,
    #[default]
    None,
}

impl From<Launcher> for &str {
    fn from(launcher: Launcher) -> Self {
        match launcher {
            Launcher::OpenMpi => "openmpi",
            Launcher::Hydra => "hydra",
            Launcher::Mpi => "mpi",
            Launcher::Srun => "srun",
            Launcher::Flux => "flux",
            Launcher::Jsrun => "jsrun",
            Launcher::Aprun | Launcher::Pals => "aprun",
            Launcher::Torchrun => "torchrun",
            Launcher::Lrun => "lrun",
            Launcher::Ibrun => "ibrun",
            Launcher::Deepspeed => "deepspeed",
            Launcher::Accelerate => "accelerate",
            Launcher::Horovodrun => "horovodrun",
            Launcher::Slr => "slr",
            Launcher::Unknown => "unknown",
            Launcher::None => "none",
        }
    }
}

impl Launcher {
    pub const ALL: [Self; 17] = {
        use Launcher::*;
        [
            OpenMpi, Hydra, Mpi, Srun, Flux, Jsrun, Lrun, Ibrun, Aprun, Pals, Torchrun, Deepspeed,
            Accelerate, Horovodrun, Slr, Unknown, None,
        ]
    };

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

    /// The launchers that pass a signal on to their ranks. Scripts such as `lrun` may not.
    pub fn named(name: Word) -> Option<Self> {
        let suffix = name.strip_prefix(b"mpirun").or_else(|| name.strip_prefix(b"mpiexec"));
        Some(match (name, suffix) {
            (_, Some(b"")) => Self::Mpi,
            (_, Some(b".openmpi")) | (b"orterun" | b"prterun" | b"oshrun" | b"shmemrun", _) => {
                Self::OpenMpi
            }
            (_, Some(b".hydra" | b".mpich")) | (b"nvshmrun" | b"nvshmrun.hydra", _) => Self::Hydra,
            (b"srun", _) => Self::Srun,
            (b"jsrun", _) => Self::Jsrun,
            (b"aprun", _) => Self::Aprun,
            (b"torchrun", _) => Self::Torchrun,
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

    pub fn family_in_path(path: Word) -> Option<Self> {
        [
            ("/pals/", Self::Pals),
            ("openmpi", Self::OpenMpi),
            ("/ompi/", Self::OpenMpi),
            ("mpich", Self::Hydra),
            ("mvapich", Self::Hydra),
            ("/oneapi/", Self::Hydra),
        ]
        .into_iter()
        .find_map(|(hint, family)| contains(path, hint).then_some(family))
    }

    pub(super) fn grammar(self) -> &'static Grammar {
        match self {
            Self::Hydra => &HYDRA,
            Self::Srun => &SRUN,
            Self::Flux => &FLUX,
            Self::Jsrun => &JSRUN,
            Self::Aprun => &APRUN,
            Self::Pals => &PALS,
            Self::Torchrun => &TORCHRUN,
            Self::Lrun => &LRUN,
            Self::Ibrun => &IBRUN,
            Self::Deepspeed => &DEEPSPEED,
            Self::Accelerate => &ACCELERATE,
            Self::Horovodrun => &HOROVODRUN,
            Self::OpenMpi | Self::Mpi | Self::Slr | Self::Unknown | Self::None => &OPEN_MPI,
        }
    }

    /// Whether a program other than the test is known to start the ranks.
    pub fn is_external(self) -> bool {
        !matches!(self, Self::Slr | Self::Unknown | Self::None)
    }

    pub fn is_mpirun(self) -> bool {
        matches!(self, Self::OpenMpi | Self::Hydra | Self::Mpi | Self::Pals)
    }

    /// Whether a lone `:` begins another part of the job.
    pub(super) fn has_parts(self) -> bool {
        self.is_mpirun() || matches!(self, Self::Srun | Self::Aprun)
    }
}
