//! Each launcher's options: those that we read, and how many words the others take.

use super::grammar::Role::*;
use super::grammar::{Grammar, Syntax};

pub static PYTHON: Grammar =
    Grammar { syntax: Syntax::Getopt, unlisted: Flag, options: &[("m", Module), ("W X c", Value)] };

pub static OPEN_MPI: Grammar = Grammar {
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

pub static HYDRA: Grammar = Grammar {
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

pub static PALS: Grammar = Grammar {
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

pub static APRUN: Grammar = Grammar {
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

pub static SRUN: Grammar = Grammar {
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

pub static FLUX: Grammar = Grammar {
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

pub static JSRUN: Grammar = Grammar {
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

pub static TORCHRUN: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Value,
    options: &[
        ("nnodes", Nodes),
        ("nproc-per-node", PerNode),
        ("r t", Value),
        ("standalone no-python module run-path virtual-local-rank", Flag),
    ],
};
