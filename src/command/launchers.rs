//! The launchers that we know, and what sets each apart.

use serde::Serialize;

use super::grammar::Grammar;
use super::tables::*;
use super::word::{Word, contains};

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

    /// Whether it hands the program to Python, so that the file needs no run bit.
    pub fn runs_python_scripts(self) -> bool {
        matches!(self, Self::Torchrun | Self::Deepspeed | Self::Accelerate)
    }

    /// Whether a lone `:` begins another part of the job.
    pub(super) fn has_parts(self) -> bool {
        self.is_mpirun() || matches!(self, Self::Srun | Self::Aprun)
    }
}
