//! Adding words to a command line, at places that are counted in the line as it was written.

use std::ffi::OsString;

pub struct Insertions {
    /// The line's own words, which keep their places until the end.
    pub words: Vec<OsString>,
    /// Each new word, with the index of the word that it goes before.
    added: Vec<(usize, OsString)>,
}

impl Insertions {
    pub fn new(words: Vec<OsString>) -> Self {
        Self { words, added: Vec::new() }
    }

    /// Puts `words` at each of `places`, after any that were added there earlier.
    pub fn add(&mut self, places: &[usize], words: &[OsString]) {
        for &place in places {
            let after_earlier = self.added.partition_point(|(at, _)| *at <= place);
            let new = words.iter().map(|word| (place, word.clone()));
            self.added.splice(after_earlier..after_earlier, new);
        }
    }

    pub fn into_argv(mut self) -> Vec<OsString> {
        for (at, word) in self.added.into_iter().rev() {
            self.words.insert(at, word);
        }
        self.words
    }
}
