//! Programs that run the rest of their command line inside a container.

use super::grammar::Role::*;
use super::grammar::{Grammar, Syntax, Unlisted};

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

impl Runtime {
    /// Its options, and how many words after them name the image.
    pub fn syntax(&self) -> (&'static Grammar, usize) {
        match self {
            Self::Apptainer => (&APPTAINER, 1),
            Self::Docker => (&DOCKER, 1),
            Self::Enroot => (&ENROOT, 1),
            Self::Shifter => (&SHIFTER, 0),
        }
    }
}
