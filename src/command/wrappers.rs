//! Programs that run the rest of their command line: `env`, `timeout`, profilers, debuggers.

use super::containers::Runtime;
use super::forward::Inlet;
use super::grammar::Role::{self, *};
use super::grammar::Syntax::{Getopt, Words};
use super::grammar::Unlisted::{self, ProbablyFlag, ProbablyValue};
use super::grammar::{Grammar, Word, assignment, base_name};
use super::{Command, os};

/// What stands between a wrapper's name and the command that it runs.
enum Prefix {
    Options(Grammar),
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

static ENV: Grammar = getopt(&[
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
        ("conda mamba micromamba", &["run"], Options(partial_getopt(&[("n p name prefix", Value)]))),
        ("uv poetry pixi", &["run"], Options(partial_getopt(&[("with extra group python project environment", Value)]))),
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

const DEBUGGERS: [&str; 5] = ["gdb", "rocgdb", "cuda-gdb", "gdb-oneapi", "lldb"];

/// The wrapper that `words` begin with, and how many words name it.
fn find(words: &[Word]) -> Option<(&'static Prefix, usize)> {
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

impl Command {
    /// Applies the wrappers that begin at `at`, and returns the index of the word after them.
    pub(super) fn pass_wrappers(&mut self, words: &[Word], mut at: usize) -> usize {
        while at < words.len() {
            if DEBUGGERS.iter().any(|name| name.as_bytes() == base_name(words[at])) {
                let is_batch = |word: &Word| matches!(*word, b"-batch" | b"--batch");
                self.debugger |= !words[at..].iter().any(is_batch);
            }
            match self.pass_wrapper(words, at).filter(|next| *next < words.len()) {
                Some(next) => at = next,
                None => break,
            }
        }
        at
    }

    fn pass_wrapper(&mut self, words: &[Word], at: usize) -> Option<usize> {
        let (prefix, name_length) = find(&words[at..])?;
        let start = at + name_length;
        Some(match prefix {
            Prefix::Options(grammar) => grammar.read(words, start, Some(&self.env)).end,
            Prefix::OptionsAndOperand(grammar) => grammar.read(words, start, None).end + 1,
            Prefix::Until(marker) => {
                let is_marker = |word: &Word| {
                    word.strip_prefix(b"--").or(word.strip_prefix(b"-")) == Some(marker.as_bytes())
                };
                start + words[start..].iter().position(is_marker)? + 1
            }
            Prefix::Container(runtime) => self.pass_container(runtime, words, start)?,
            Prefix::Environment => self.pass_environment(words, start),
        })
    }

    /// CMake's `env` lets options and assignments alternate.
    fn pass_environment(&mut self, words: &[Word], mut at: usize) -> usize {
        loop {
            let opts = ENV.read(words, at, None);
            for opt in &opts.found {
                match opt.role {
                    UnsetEnv => self.unset(opt.value),
                    Folder => self.env.enter(os(opt.value)),
                    _ if opt.role == ClearEnv || words[opt.at] == b"-" => {
                        self.clear_env();
                        self.forwarding.after_clearing = Some((opts.end, Inlet::Assignments));
                    }
                    _ => {}
                }
            }
            let Some((name, value)) = words.get(opts.end).and_then(|word| assignment(word)) else {
                return opts.end;
            };
            self.set(name, value);
            at = opts.end + 1;
        }
    }
}
