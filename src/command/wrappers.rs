//! Programs that run the rest of their command line: `env`, `timeout`, profilers, debuggers.

use super::containers::Runtime;
use super::grammar::Role::*;
use super::grammar::Syntax::{Getopt, Words};
use super::grammar::Unlisted::{self, ProbablyFlag, ProbablyValue};
use super::grammar::{Grammar, Role};
use super::word::{Word, base_name};

/// What stands between a wrapper's name and the command that it runs.
pub enum Prefix {
    Options(Grammar),
    /// Options, for a tool that sets a project's variables.
    Activation(Grammar),
    /// Options, then one word such as a duration or a CPU list.
    OptionsAndOperand(Grammar),
    /// Options and `A=b` words.
    Environment,
    /// Anything, up to this word.
    Until(&'static str),
    Container(Runtime),
}

type Table = &'static [(&'static str, Role)];

/// For a table that has every option with a value.
const fn getopt(options: Table) -> Grammar {
    Grammar { syntax: Getopt, options, unlisted: Unlisted::Flag }
}

const fn partial_getopt(options: Table) -> Grammar {
    Grammar { syntax: Getopt, options, unlisted: ProbablyFlag }
}

const fn words(options: Table, unlisted: Unlisted) -> Grammar {
    Grammar { syntax: Words, options, unlisted }
}

pub static ENV: Grammar = getopt(&[
    ("u unset", UnsetEnv),
    ("C chdir", Folder),
    ("i ignore-environment", ClearEnv),
    ("modify", Value),
]);

/// Space-separated names, the words that must follow the name, and the rest of the prefix.
#[rustfmt::skip]
static WRAPPERS: &[(&str, &[&str], Prefix)] = {
    use Prefix::*;
    &[
        ("env", &[], Environment),
        ("cmake", &["-E", "env"], Environment),
        ("timeout", &[], OptionsAndOperand(getopt(&[("k s signal kill-after", Value)]))),
        ("taskset chrt", &[], OptionsAndOperand(getopt(&[("T P D sched-runtime sched-period sched-deadline", Value)]))),
        ("nice ionice", &[], Options(getopt(&[("n c adjustment class classdata", Value)]))),
        ("stdbuf", &[], Options(getopt(&[("i o e input output error", Value)]))),
        ("time", &[], Options(getopt(&[("f o format output", Value)]))),
        ("exec nohup setsid valgrind task_affinity", &[], Options(getopt(&[]))),
        ("numactl", &[], Options(getopt(&[("C N m i p P physcpubind cpunodebind membind interleave preferred preferred-many", Value)]))),
        ("strace ltrace", &[], Options(partial_getopt(&[("e o s a E P u", Value)]))),
        ("perf", &["stat"], Options(partial_getopt(&[("e o r x I event output", Value)]))),
        ("perf", &["record"], Options(partial_getopt(&[("e o c F event output call-graph", Value)]))),
        ("rocprof rocprofv2", &[], Options(words(&[("i o d t m timestamp basenames ctx-limit heartbeat obj-tracking trace-start trace-period flush-rate plugin", Value)], ProbablyFlag))),
        ("nsys", &["profile"], Options(words(&[("o t f output trace", Value)], ProbablyValue))),
        ("compute-sanitizer", &[], Options(words(&[("quiet q force-blocking-launches", Flag), ("tool log-file", Value)], ProbablyValue))),
        ("ncu", &[], Options(words(&[("f force-overwrite nvtx csv quiet", Flag), ("o k export set kernel-name", Value)], ProbablyValue))),
        ("conda mamba micromamba", &["run"], Activation(partial_getopt(&[("n p name prefix", Value)]))),
        ("uv poetry pixi", &["run"], Activation(partial_getopt(&[("with extra group python project environment", Value)]))),
        ("hwloc-bind", &[], Until("")),
        ("apptainer singularity", &["exec"], Container(Runtime::Apptainer)),
        ("apptainer singularity", &["run"], Container(Runtime::Apptainer)),
        ("docker podman podman-hpc nerdctl", &["run"], Container(Runtime::Docker)),
        ("docker podman podman-hpc nerdctl", &["exec"], Container(Runtime::Docker)),
        ("enroot", &["start"], Container(Runtime::Enroot)),
        ("shifter", &[], Container(Runtime::Shifter)),
        ("gdb rocgdb cuda-gdb gdb-oneapi", &[], Until("args")),
        ("lldb rocprofv3 rocprof-sys-run rocprof-sys-sample rocprof-compute vtune", &[], Until("")),
    ]
};

pub const DEBUGGERS: [&str; 5] = ["gdb", "rocgdb", "cuda-gdb", "gdb-oneapi", "lldb"];

/// The wrapper that `words` begin with, and how many words name it.
pub fn find(words: &[Word]) -> Option<(&'static Prefix, usize)> {
    let (name, rest) = (base_name(words.first()?), &words[1..]);
    // `apptainer --quiet exec`
    let is_apptainer = matches!(name, b"apptainer" | b"singularity");
    let options = rest.iter().take_while(|word| is_apptainer && word.starts_with(b"-")).count();
    let (_, subcommand, prefix) = WRAPPERS.iter().find(|(names, subcommand, _)| {
        let given = rest[options..].iter().take(subcommand.len()).copied();
        names.split(' ').any(|known| known.as_bytes() == name)
            && given.eq(subcommand.iter().map(|word| word.as_bytes()))
    })?;
    Some((prefix, 1 + options + subcommand.len()))
}

pub fn is_wrapper(words: &[Word]) -> bool {
    find(words).is_some()
}
