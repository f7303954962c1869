//! Each launcher's options: those that we read, and how many words the others take.

use super::grammar::Role::*;
use super::grammar::Unlisted::{self, ProbablyFlag, ProbablyValue};
use super::grammar::{Grammar, Syntax};

pub static PYTHON: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: Unlisted::Flag,
    options: &[("m", Module), ("W X c", Value)],
};

/// Versions 4 and 5.
pub static OPEN_MPI: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: ProbablyFlag,
    options: &[
        ("n np c", Ranks),
        ("x", SetEnv),
        ("mca gmca prtemca pmixmca omca gomca gpmixmca", Parameter),
        ("timeout", Timeout),
        ("map-by mapby ppr", MapBy),
        ("N npernode", PerNode),
        ("pernode", OnePerNode),
        ("npersocket", PerResource),
        ("H host", Hosts),
        ("hostfile machinefile default-hostfile", HostFile),
        ("rf rankfile", RankFile),
        ("wdir wd", Folder),
        ("path", SearchPath),
        ("app", PartsFile),
        ("tune am amca", ParameterFiles),
        ("bind-to bindto rank-by rankby cpu-set cpu-list cpus-per-proc cpus-per-rank", Binding),
        ("bind-to-core bind-to-socket bynode byslot bycore use-hwthread-cpus", BindingFlag),
        (
            "allow-run-as-root oversubscribe nooversubscribe nolocal report-bindings display-map \
             display-allocation display-topo display-devel-map display-devel-allocation \
             display-diffable-map display-comm display-comm-finalize tag-output timestamp-output \
             merge-stderr-to-stdout get-stack-traces report-state-on-timeout noprefix \
             no-app-prefix enable-recovery disable-recovery continuous debug debug-devel \
             debug-daemons debug-daemons-file leave-session-attached preload-binary do-not-launch \
             do-not-resolve fwd-mpirun-port fwd-environment index-argv-by-rank novm \
             output-proctable report-child-jobs-separately set-cwd-to-session-dir show-progress \
             stop-on-exec stop-in-init stop-in-app no-aggregate-help uniform-nodes hetero-nodes \
             use-regexp enable-instant-on-support tv quiet verbose xml q v d s",
            Flag,
        ),
        (
            "prefix stdin output output-filename output-directory report-pid report-uri \
             report-events xterm launch-agent preload-files max-restarts max-vm-size display \
             runtime-options rtos cf cartofile debugger hnp ompi-server personality xml-file \
             stream-buffering forward-signals add-host add-hostfile tmpdir spawn-timeout pset \
             memory-alloc-kinds gpu-support app-pmix-prefix with-ft initial-errhandler arch file \
             set-env unset-env exec-agent",
            Value,
        ),
        ("prepend-env append-env prepend-envar append-envar", TwoValues),
    ],
};

/// MPICH's and Intel MPI's.
pub static HYDRA: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: ProbablyFlag,
    options: &[
        ("n np", Ranks),
        ("ppn perhost grr", PerNode),
        ("hosts host hostlist machines machinelist", Hosts),
        ("f hostfile machinefile", HostFile),
        ("machine", HostsOrFile),
        ("genv", SetGlobalEnvPair),
        ("env", SetEnvPair),
        ("genvlist envlist", ForwardOnly),
        ("genvnone envnone", ForwardNone),
        ("wdir gwdir", Folder),
        ("path", SearchPath),
        ("configfile", PartsFile),
        (
            "launcher bootstrap launcher-exec bootstrap-exec bootstrap-exec-args rmk bind-to \
             binding map-by membind topolib iface demux outfile errfile outfile-pattern \
             errfile-pattern prepend-pattern output-from localhost nameserver usize g \
             gpus-per-proc gpu-subdevs-per-proc order-nodes rankmap memory-alloc-kinds gtool \
             gtoolfile genvexcl envexcl s tune",
            Value,
        ),
        (
            "l prepend-rank v verbose debug genvall envall print-all-exitcodes \
             disable-auto-cleanup enable-auto-cleanup disable-hostname-propagation \
             enable-hostname-propagation hybrid-hosts enable-x disable-x pmi-port profile \
             report-bindings skip-launch-node rr print-rank-map nolocal ordered-output check-mpi",
            Flag,
        ),
    ],
};

pub static PALS: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: ProbablyFlag,
    options: &[
        ("n np", Ranks),
        ("ppn", PerNode),
        ("env genv", SetEnv),
        ("wdir", Folder),
        ("path", SearchPath),
        ("hosts", Hosts),
        ("hostfile", HostFile),
        ("timeout", Timeout),
        ("d depth cpu-bind mem-bind gpu-bind envlist genvlist pmi rlimits umask", Value),
        ("envall genvall envnone no-vni l label line-buffer no-transfer transfer verbose", Flag),
    ],
};

pub static APRUN: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: ProbablyFlag,
    options: &[
        ("n pes", Ranks),
        ("N pes-per-node", PerNode),
        ("e environment-override", SetEnv),
        ("wdir", Folder),
        (
            "L l E d j cc cp S sl sn m t F r a p cpus-per-pe cpu-binding node-list p-governor \
             p-state",
            Value,
        ),
        ("b B q ss T", Flag),
    ],
};

pub static SRUN: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: ProbablyValue,
    options: &[
        ("n ntasks", Ranks),
        ("N nodes", Nodes),
        ("ntasks-per-node tasks-per-node", PerNode),
        ("ntasks-per-gpu ntasks-per-tres ntasks-per-socket ntasks-per-core", PerResource),
        ("w nodelist F nodefile", Hosts),
        ("export", Export),
        ("D chdir", Folder),
        ("multi-prog", ProgramsInFile),
        (
            "x c p t J o e i A C G m q d r W B b L M S T mpi gres gpus gpus-per-node \
             gpus-per-task gpus-per-socket gpu-bind gpu-freq gres-flags cpu-bind cpus-per-task \
             cpus-per-gpu cpu-freq accel-bind account acctg-freq bb bbf bcast-exclude begin \
             cluster cluster-constraint clusters comment constraint container container-id \
             core-spec cores-per-socket deadline delay-boot dependency distribution epilog error \
             exclude extra extra-node-info gid het-group hint ignore-signals input job-name jobid \
             licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus \
             msg-timeout network open-mode output partition prefer priority profile prolog qos \
             relative reservation resources segment signal slurmd-debug sockets-per-node switches \
             task-epilog task-prolog thread-spec threads threads-per-core time time-min tmp \
             treewidth tres-bind tres-per-task uid wait wckey",
            Value,
        ),
        (
            "K kill-on-bad-exit k no-kill I immediate exclusive nice bcast propagate resv-ports \
             x11 compress send-libs oom-kill-step overlap pty external-launcher",
            OptionalValue,
        ),
        (
            "l label u unbuffered v verbose Q quiet O overcommit s oversubscribe E preserve-env \
             X disable-status Z no-allocate H hold exact contiguous quit-on-interrupt reboot \
             spread-job spread-segments consolidate-segments stepmgr test-only use-min-nodes \
             wait-for-children whole interactive async",
            Flag,
        ),
    ],
};

pub static FLUX: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: ProbablyFlag,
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
             queue bank env-file add-file input output error job-name requires dependency \
             begin-time urgency taskmap rlimit flags signal wait-event",
            Value,
        ),
        ("x exclusive l label-io u unbuffered v verbose quiet dry-run debug-emulate", Flag),
    ],
};

pub static JSRUN: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: ProbablyValue,
    options: &[
        ("p np", Ranks),
        ("n nrs", Sets),
        ("a tasks-per-rs", PerNode),
        ("r rs-per-host", PerResource),
        ("E env", SetEnv),
        ("h chdir", Folder),
        (
            "c g b d l D M m e o k t K F L U J x X S I H cpu-per-rs gpu-per-rs bind smpiargs \
             launch-distribution latency-priority",
            Value,
        ),
        ("i immediate", Flag),
    ],
};

/// LLNL's front end to jsrun.
pub static LRUN: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: ProbablyFlag,
    options: &[
        ("n p", Ranks),
        ("N", Nodes),
        ("T", PerNode),
        ("1", OnePerNode),
        ("E env", SetEnv),
        ("c g W X M smpiargs", Value),
        ("v pack nolbind adv-map", Flag),
    ],
};

/// TACC's and SDSC's.
pub static IBRUN: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: ProbablyFlag,
    options: &[("n np", Ranks), ("npernode", PerNode), ("o tpr tpp", Value), ("v", Flag)],
};

/// Also that of `torch.distributed.launch`.
pub static TORCHRUN: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: ProbablyValue,
    options: &[
        ("nnodes", Nodes),
        ("nproc-per-node", PerNode),
        (
            "r t redirects tee rdzv-backend rdzv-endpoint rdzv-id rdzv-conf master-addr \
             master-port node-rank local-addr max-restarts monitor-interval start-method role \
             log-dir logs-specs local-ranks-filter numa-binding event-log-handler signals-to-handle",
            Value,
        ),
        ("m module", ProgramIsModule),
        ("no-python", NoPython),
        ("run-path", RunPath),
        ("use-env", UseEnv),
        ("standalone virtual-local-rank", Flag),
    ],
};

pub static DEEPSPEED: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: ProbablyValue,
    options: &[
        ("num-gpus num-accelerators", PerNode),
        ("num-nodes", Nodes),
        ("H hostfile", HostFile),
        ("i include", Devices),
        ("e exclude", PerResource),
        (
            "master-port master-addr node-rank launcher launcher-args min-elastic-nodes \
             max-elastic-nodes enable-each-rank-log autotuning bind-core-list ssh-port \
             venv-script log-level",
            Value,
        ),
        (
            "module no-python no-local-rank no-ssh no-ssh-check force-multi save-pid \
             elastic-training bind-cores-to-rank q quiet",
            Flag,
        ),
    ],
};

/// It has about a hundred more options, and each takes a value.
pub static ACCELERATE: Grammar = Grammar {
    syntax: Syntax::Getopt,
    unlisted: ProbablyValue,
    options: &[
        ("num-processes", Ranks),
        ("num-machines", Nodes),
        ("config-file", SettingsFile),
        ("gpu-ids", Devices),
        ("mpirun-hostfile deepspeed-hostfile", HostFile),
        ("t mixed-precision dynamo-backend main-process-ip main-process-port machine-rank", Value),
        (
            "m module q quiet cpu multi-gpu tpu no-python debug same-network enable-cpu-affinity \
             use-deepspeed use-fsdp use-megatron-lm use-parallelism-config dynamo-use-fullgraph \
             dynamo-use-dynamic dynamo-use-regional-compilation tpu-cluster no-tpu-cluster \
             tpu-use-sudo downcast-bf16 fp8-use-autocast-during-eval",
            Flag,
        ),
    ],
};

pub static HOROVODRUN: Grammar = Grammar {
    syntax: Syntax::Words,
    unlisted: ProbablyValue,
    options: &[
        ("np num-proc", Ranks),
        ("H hosts", Hosts),
        ("hostfile", HostFile),
        ("host-discovery-script", HostScript),
        (
            "p ssh-port i ssh-identity-file start-timeout network-interface network-interfaces \
             output-filename config-file mpi-args binding-args log-level timeline-filename",
            Value,
        ),
        ("blacklist-cooldown-range", TwoValues),
        (
            "gloo mpi jsrun verbose tcp disable-cache autotune no-autotune stall-check \
             no-stall-check hierarchical-allreduce no-hierarchical-allreduce \
             hierarchical-allgather no-hierarchical-allgather torus-allreduce no-torus-allreduce \
             timeline-mark-cycles no-timeline-mark-cycles mpi-threads-disable \
             no-mpi-threads-disable log-with-timestamp log-without-timestamp prefix-timestamp \
             prefix-output-with-timestamp log-hide-timestamp no-log-hide-timestamp",
            Flag,
        ),
    ],
};
