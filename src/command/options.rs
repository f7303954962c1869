//! Reading the options of a launcher or wrapper, up to the command that it runs.

use super::grammar::{Grammar, Opt, Opts, Role, Unlisted};
use super::launchers::Launcher;
use super::word::{Word, assignment, base_name, number, os};
use super::{shell, wrappers};
use crate::base::env::{Env, is_executable};

/// How many words past the option are read for evidence.
const LOOKAHEAD: usize = 32;

impl Grammar {
    /// `env` is where to look for programs, should an option be unlisted.
    pub fn read<'a>(&self, words: &[Word<'a>], start: usize, env: Option<&Env>) -> Opts<'a> {
        let mut opts = Opts { end: start.min(words.len()), ..Opts::default() };
        while let Some(&word) = words.get(opts.end).filter(|word| word.starts_with(b"-")) {
            opts.end += 1;
            if word == b"--" {
                break;
            }
            let (listed, attached) = self.split(word);
            opts.unlisted += usize::from(listed.is_none());
            if listed.is_none() && attached.is_none() {
                opts.has_doubtful_end |= may_be_value_or_program(&words[opts.end..]);
            }
            let role = match listed {
                Some(role) => role,
                None if attached.is_none() && self.takes_next_word(words, &opts, env) => {
                    Role::Value
                }
                None => Role::Flag,
            };
            let mut next_word = || {
                let word = words.get(opts.end).copied();
                opts.end += usize::from(word.is_some());
                word.unwrap_or_default()
            };
            let mut value = match attached {
                None if role.takes_value() => next_word(),
                _ => attached.unwrap_or_default(),
            };
            let mut second: Word = b"";
            match (role, assignment(value)) {
                (Role::SetEnvPair | Role::SetGlobalEnvPair, Some(pair)) => (value, second) = pair,
                (
                    Role::SetEnvPair | Role::SetGlobalEnvPair | Role::Parameter | Role::TwoValues,
                    _,
                ) => {
                    second = next_word();
                }
                _ => {}
            }
            opts.found.push(Opt { role, value, second, at: opts.end - 1 });
        }
        opts
    }

    /// Whether an option that no table lists takes the next word as its value.
    /// The option stands just before `words[before.end]`. Without `env`, no file is looked at.
    fn takes_next_word(&self, words: &[Word], before: &Opts, env: Option<&Env>) -> bool {
        let Some((&next, rest)) = words[before.end..].split_first() else { return false };
        if self.unlisted == Unlisted::Flag {
            return false;
        }
        // No program is called `4` or `-1`.
        if number(next.strip_prefix(b"-").unwrap_or(next)).is_some() {
            return true;
        }
        if next.starts_with(b"-") || is_known_program(&words[before.end..]) {
            return false;
        }
        let guess = self.unlisted == Unlisted::ProbablyValue;
        let Some(env) = env else { return guess };

        // Suppose that it is a value, and see what the command would then be.
        let after = self.read(&rest[..rest.len().min(LOOKAHEAD)], 0, None);
        let Some(&other) = rest.get(after.end) else { return false };
        let mut env = env.clone();
        if let Some(folder) = before.last(Role::Folder) {
            env.enter(os(folder));
        }
        let other_is_program = || is_known_program(&rest[after.end..]) || is_program(other, &env);
        if !matches!(next, b"true" | b"false") && is_program(next, &env) {
            // A value can be a program too: `--prolog ./setup -n 4 ./test`.
            let count_follows = count(&after).is_some();
            return count_follows && count(before).is_none() && other_is_program();
        }
        !after.found.is_empty() || other_is_program() || guess
    }
}

/// Of the first of `words`. The last word of all can only be the program.
fn may_be_value_or_program(words: &[Word]) -> bool {
    matches!(words, [first, _, ..] if !first.starts_with(b"-") && number(first).is_none())
}

fn count(opts: &Opts) -> Option<usize> {
    [Role::Ranks, Role::Sets, Role::PerNode].into_iter().find_map(|role| number(opts.last(role)?))
}

fn is_known_program(words: &[Word]) -> bool {
    let name = base_name(words[0]);
    wrappers::is_wrapper(words) || shell::is_shell(name) || Launcher::named(name).is_some()
}

fn is_program(word: Word, env: &Env) -> bool {
    // Open MPI looks in the working folder too, and Python's launchers need no run bit.
    word.ends_with(b".py")
        || is_executable(&env.path(os(word)))
        || env.find_program(os(word)).is_some_and(|file| is_executable(&file))
}
