//! Whether an option that no table lists takes the next word as its value.

use super::grammar::{Grammar, Opts, Role, Unlisted, Word, base_name, number};
use super::{Launcher, os, shell, wrappers};
use crate::base::env::{Env, is_executable};

/// How many words past the option are read for evidence.
const LOOKAHEAD: usize = 32;

impl Grammar {
    /// The option stands just before `words[before.end]`. Without `env`, no file is looked at.
    pub(super) fn takes_next_word(&self, words: &[Word], before: &Opts, env: Option<&Env>) -> bool {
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
