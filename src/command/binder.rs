//! Finding rocSHMEM's program behind a wrapper that we do not know, such as a site's binder script.

use super::word::{Word, assignment, base_name, os};
use crate::base::env::{Env, is_executable};

/// The index of rocSHMEM's program in `words`, if they begin with some other program.
pub fn hidden_program(words: &[Word], env: &Env) -> Option<usize> {
    let mentions = |word: Word| word.windows(8).any(|part| part == b"rocshmem");
    let is_program = |word: Word| {
        let could_be = !word.starts_with(b"-") && assignment(base_name(word)).is_none();
        could_be && env.find_program(os(word)).is_some_and(|file| is_executable(&file))
    };
    let first = |is_candidate: &dyn Fn(Word) -> bool| {
        (0..words.len()).find(|&at| is_candidate(words[at]) && (at == 0 || is_program(words[at])))
    };
    // The binder may lie in rocSHMEM's folders too, so a file's own name counts for more.
    let by_name = first(&|word| mentions(base_name(word)) && !word.ends_with(b".sh"));
    by_name.or_else(|| first(&mentions)).filter(|at| *at > 0)
}
