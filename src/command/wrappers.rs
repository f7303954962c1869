//! Programs that run the rest of their command line: `env`, `timeout`, profilers, debuggers.

use super::grammar::Role::{self, *};
use super::grammar::Syntax::{self, Getopt, Words};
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
}

const fn grammar(syntax: Syntax, options: &'static [(&str, Role)], unlisted: Role) -> Grammar {
    Grammar { syntax, options, unlisted }
}

const fn getopt(options: &'static [(&str, Role)]) -> Grammar {
    grammar(Getopt, options, Flag)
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
        ("taskset chrt", &[], OptionsAndOperand(grammar(Getopt, &[("cpu-list all-tasks fifo rr other batch idle", Flag)], Flag))),
        ("nice ionice", &[], Options(getopt(&[("n c adjustment class classdata", Value)]))),
        ("stdbuf", &[], Options(getopt(&[("i o e input output error", Value)]))),
        ("time", &[], Options(getopt(&[("f o format output", Value)]))),
        ("nohup setsid valgrind", &[], Options(getopt(&[]))),
        ("numactl", &[], Options(getopt(&[("C N m i p P physcpubind cpunodebind membind interleave preferred preferred-many", Value)]))),
        ("strace ltrace", &[], Options(getopt(&[("e o s a E P u", Value)]))),
        ("perf", &["stat"], Options(getopt(&[("e o r x I event output", Value)]))),
        ("perf", &["record"], Options(getopt(&[("e o c F event output call-graph", Value)]))),
        ("rocprof rocprofv2", &[], Options(grammar(Words, &[("i o d t m timestamp basenames ctx-limit heartbeat obj-tracking trace-start trace-period flush-rate plugin", Value)], Flag))),
        ("nsys", &["profile"], Options(grammar(Words, &[], Value))),
        ("compute-sanitizer", &[], Options(grammar(Words, &[("quiet q force-blocking-launches", Flag)], Value))),
        ("ncu", &[], Options(grammar(Words, &[("f force-overwrite nvtx csv quiet", Flag)], Value))),
        ("gdb rocgdb cuda-gdb gdb-oneapi", &[], Until("args")),
        ("lldb rocprofv3 rocprof-sys-run rocprof-sys-sample rocprof-compute vtune", &[], Until("")),
    ]
};

const DEBUGGERS: [&str; 5] = ["gdb", "rocgdb", "cuda-gdb", "gdb-oneapi", "lldb"];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];

fn is_one_of(word: Word, names: &[&str]) -> bool {
    names.iter().any(|name| name.as_bytes() == base_name(word))
}

pub fn is_shell(word: Word) -> bool {
    is_one_of(word, &SHELLS)
}

/// Whether `words` are `sh -c STRING`, which hides the program from us.
pub fn is_shell_string(words: &[Word]) -> bool {
    let Some((program, arguments)) = words.split_first() else { return false };
    let mut options = arguments.iter().take_while(|word| word.starts_with(b"-"));
    is_shell(program) && options.any(|word| !word.starts_with(b"--") && word.contains(&b'c'))
}

impl Command {
    /// Applies the wrappers that begin at `at`, and returns the index of the word after them.
    pub(super) fn pass_wrappers(&mut self, words: &[Word], mut at: usize) -> usize {
        while at < words.len() {
            if is_one_of(words[at], &DEBUGGERS) {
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
        let (name, rest) = (base_name(words[at]), &words[at + 1..]);
        let (_, subcommand, prefix) = WRAPPERS.iter().find(|(names, subcommand, _)| {
            names.split(' ').any(|known| known.as_bytes() == name)
                && rest
                    .iter()
                    .take(subcommand.len())
                    .copied()
                    .eq(subcommand.iter().map(|w| w.as_bytes()))
        })?;
        let start = at + 1 + subcommand.len();
        Some(match prefix {
            Prefix::Options(grammar) => grammar.read(words, start).end,
            Prefix::OptionsAndOperand(grammar) => grammar.read(words, start).end + 1,
            Prefix::Until(marker) => {
                let is_marker = |word: &Word| {
                    word.strip_prefix(b"--").or(word.strip_prefix(b"-")) == Some(marker.as_bytes())
                };
                start + words[start..].iter().position(is_marker)? + 1
            }
            Prefix::Environment => self.pass_environment(words, start),
        })
    }

    /// CMake's `env` lets options and assignments alternate.
    fn pass_environment(&mut self, words: &[Word], mut at: usize) -> usize {
        loop {
            let opts = ENV.read(words, at);
            for opt in &opts.found {
                match opt.role {
                    UnsetEnv => self.unset(opt.value),
                    Folder => self.env.enter(os(opt.value)),
                    _ if opt.role == ClearEnv || words[opt.at] == b"-" => {
                        self.clear_env();
                        self.forwarding.after_clearing = Some(opts.end);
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
