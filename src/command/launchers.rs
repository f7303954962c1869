//! The launchers: their names and option tables.

use serde::Serialize;

use super::grammar::Role::*;
use super::grammar::{Grammar, Syntax, Word, base_name, contains, number};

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
    Aprun,
    /// Cray's `mpiexec`. Users know it by the name of its predecessor, `aprun`.
    Pals,
    Torchrun,
    /// rocSHMEM's own: the program forks its ranks.
    Slr,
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
            Launcher::Slr => "slr",
            Launcher::None => "none",
        }
    }
}

impl Launcher {
    pub const ALL: [Self; 11] = {
        use Launcher::*;
        [OpenMpi, Hydra, Mpi, Srun, Flux, Jsrun, Aprun, Pals, Torchrun, Slr, None]
    };

    /// The launcher that `words` begin with, and how many words name it.
    pub fn recognise(words: &[Word]) -> Option<(Self, usize)> {
        let (first, rest) = words.split_first()?;
        let name = base_name(first);
        Some(match (name, rest) {
            (b"flux", [b"run", ..]) => (Self::Flux, 2),
            (b"flux", [b"mini", b"run", ..]) => (Self::Flux, 3),
            (b"mpirun" | b"mpiexec", _) => (Self::family(first, words), 1),
            _ if name.starts_with(b"python") => {
                let opts = PYTHON.read(words, 1);
                let module =
                    opts.all(Module).next().filter(|opt| opt.value == b"torch.distributed.run")?;
                (Self::Torchrun, module.at + 1)
            }
            _ => (Self::named(name)?, 1),
        })
    }

    pub fn named(name: Word) -> Option<Self> {
        let suffix = name.strip_prefix(b"mpirun").or_else(|| name.strip_prefix(b"mpiexec"));
        Some(match (name, suffix) {
            (_, Some(b"")) => Self::Mpi,
            (_, Some(b".openmpi")) | (b"orterun" | b"prterun" | b"oshrun" | b"shmemrun", _) => {
                Self::OpenMpi
            }
            (_, Some(b".hydra" | b".mpich")) => Self::Hydra,
            (b"srun", _) => Self::Srun,
            (b"jsrun", _) => Self::Jsrun,
            (b"aprun", _) => Self::Aprun,
            (b"torchrun", _) => Self::Torchrun,
            _ => return None,
        })
    }

    /// Three families install an `mpiexec`. Take the one whose grammar makes most sense of the
    /// options; among equals, the one that the path names.
    fn family(path: Word, words: &[Word]) -> Self {
        let oddities = |family: Self| {
            let is_no_program = |word: &Word| number(word).is_some() || *word == b"all";
            let of_part = |part: &[Word]| {
                let opts = family.grammar().read(part, 0);
                let lacks_program =
                    part.get(opts.end).is_none_or(is_no_program) && !opts.has(PartsFile);
                opts.unlisted + usize::from(lacks_program)
            };
            words[1..].split(|word| *word == b":").map(of_part).sum::<usize>()
        };
        let scores = [Self::OpenMpi, Self::Hydra, Self::Pals].map(|f| (f, oddities(f)));
        let least = scores.iter().map(|(_, score)| *score).min();
        let fits = |family| scores.iter().any(|&(f, score)| f == family && Some(score) == least);
        let named = Self::family_in_path(path).filter(|family| fits(*family));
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
            Self::OpenMpi | Self::Mpi | Self::Slr | Self::None => &OPEN_MPI,
        }
    }

    /// Whether a program other than the test starts the ranks.
    pub fn is_external(self) -> bool {
        !matches!(self, Self::Slr | Self::None)
    }

    pub fn is_mpirun(self) -> bool {
        matches!(self, Self::OpenMpi | Self::Hydra | Self::Mpi | Self::Pals)
    }

    /// Whether a lone `:` begins another part of the job.
    pub(super) fn has_parts(self) -> bool {
        self.is_mpirun() || matches!(self, Self::Srun | Self::Aprun)
    }
}

static PYTHON: Grammar =
    Grammar { syntax: Syntax::Getopt, unlisted: Flag, options: &[("m", Module), ("W X c", Value)] };

static OPEN_MPI: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: Flag,
    options: &[
        ("n np c", Ranks),
        ("x", SetEnv),
        ("mca gmca prtemca pmixmca omca gomca gpmixmca", Parameter),
        ("timeout", Timeout),
        ("map-by ppr", MapBy),
        ("N npernode", PerNode),
        ("pernode", OnePerNode),
        ("npersocket", PerResource),
        ("H host", Hosts),
        ("hostfile machinefile default-hostfile", HostFile),
        ("rf rankfile", RankFile),
        ("wdir wd", Folder),
        ("path", SearchPath),
        ("app", PartsFile),
        ("bind-to cpu-set cpu-list cpus-per-proc cpus-per-rank", Binding),
        (
            "rank-by prefix stdin output-filename report-pid report-uri report-events tune am \
             xterm launch-agent preload-files max-restarts max-vm-size output display \
             runtime-options cf cartofile debugger hnp ompi-server personality xml-file \
             stream-buffering forward-signals add-host add-hostfile",
            Value,
        ),
        (
            "allow-run-as-root oversubscribe nooversubscribe nolocal use-hwthread-cpus \
             report-bindings display-map display-allocation display-topo display-devel-map \
             tag-output timestamp-output merge-stderr-to-stdout get-stack-traces \
             report-state-on-timeout bynode byslot bycore bind-to-core bind-to-socket noprefix \
             enable-recovery disable-recovery debug-daemons leave-session-attached preload-binary \
             quiet verbose xml q v d s",
            Flag,
        ),
    ],
};

static HYDRA: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: Flag,
    options: &[
        ("n np", Ranks),
        ("ppn perhost grr", PerNode),
        ("hosts host hostlist", Hosts),
        ("f hostfile machinefile machine", HostFile),
        ("genv", SetGlobalEnvPair),
        ("env", SetEnvPair),
        ("genvlist envlist", ForwardOnly),
        ("genvnone envnone", ForwardNone),
        ("wdir gwdir", Folder),
        ("path", SearchPath),
        ("configfile", PartsFile),
        (
            "launcher bootstrap launcher-exec bootstrap-exec bootstrap-exec-args rmk bind-to \
             binding map-by membind topolib iface demux outfile-pattern errfile-pattern \
             prepend-pattern localhost nameserver usize gpus-per-proc order-nodes gtool gtoolfile \
             genvexcl envexcl s tune",
            Value,
        ),
        (
            "l prepend-rank v verbose genvall envall print-all-exitcodes disable-auto-cleanup \
             disable-hostname-propagation enable-x disable-x pmi-port profile skip-launch-node rr \
             print-rank-map nolocal ordered-output check-mpi",
            Flag,
        ),
    ],
};

static PALS: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: Flag,
    options: &[
        ("n np", Ranks),
        ("ppn", PerNode),
        ("env genv", SetEnv),
        ("wdir", Folder),
        ("hosts", Hosts),
        ("hostfile", HostFile),
        ("d depth cpu-bind mem-bind gpu-bind envlist genvlist pmi rlimits", Value),
        ("envall genvall envnone no-vni l label line-buffer no-transfer transfer verbose", Flag),
    ],
};

static APRUN: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: Flag,
    options: &[
        ("n pes", Ranks),
        ("N pes-per-node", PerNode),
        ("e environment-override", SetEnv),
        ("wdir", Folder),
        ("L l E d j cc cp S sl sn m t F r a p cpus-per-pe cpu-binding node-list", Value),
    ],
};

static SRUN: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Value,
    options: &[
        ("n ntasks", Ranks),
        ("N nodes", Nodes),
        ("ntasks-per-node tasks-per-node", PerNode),
        ("ntasks-per-gpu ntasks-per-socket ntasks-per-core", PerResource),
        ("w nodelist F nodefile", Hosts),
        ("export", Export),
        ("D chdir", Folder),
        ("multi-prog", ProgramsInFile),
        ("x c p t J o e i A C G m q d r W B b L M S T", Value),
        (
            "K kill-on-bad-exit k no-kill I immediate exclusive nice bcast propagate resv-ports \
             x11 compress",
            OptionalValue,
        ),
        (
            "label unbuffered verbose quiet overcommit oversubscribe preserve-env disable-status \
             no-allocate hold overlap exact pty contiguous quit-on-interrupt reboot spread-job \
             test-only use-min-nodes whole interactive external-launcher",
            Flag,
        ),
    ],
};

static FLUX: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Flag,
    options: &[
        ("n ntasks", Ranks),
        ("N nodes", Nodes),
        ("tasks-per-node", PerNode),
        ("tasks-per-core cores", PerResource),
        ("env", SetEnv),
        ("env-remove", UnsetEnv),
        ("cwd", Folder),
        (
            "c g o S t q B cores-per-task gpus-per-task gpus-per-node setopt setattr time-limit \
             queue bank env-file input output error job-name requires dependency begin-time \
             urgency taskmap rlimit flags signal",
            Value,
        ),
    ],
};

static JSRUN: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Value,
    options: &[
        ("p np", Ranks),
        ("n nrs", Sets),
        ("a tasks-per-rs", PerNode),
        ("r rs-per-host", PerResource),
        ("E env", SetEnv),
        ("h chdir", Folder),
        ("c g b d l D M m e o k t K F L U J x X", Value),
        ("immediate", Flag),
    ],
};

static TORCHRUN: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Value,
    options: &[
        ("nnodes", Nodes),
        ("nproc-per-node", PerNode),
        ("r t", Value),
        ("standalone no-python module run-path virtual-local-rank", Flag),
    ],
};
