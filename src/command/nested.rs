//! Launchers that stand where the program should: in a shell's string, or after another launcher.

use std::ffi::OsString;
use std::ops::Range;

use super::grammar::{Word, assignment, base_name};
use super::shell::{self, Script, UNKNOWN};
use super::{Command, Launcher, os};

/// Commands within commands are followed this far.
const DEEPEST: usize = 4;

/// The shell's words that a command follows.
const PREFIXES: [&str; 10] =
    ["if", "then", "elif", "else", "while", "until", "do", "!", "{", "eval"];

impl Command {
    /// Takes in the job that the program at `program` starts, if it starts one.
    pub(super) fn read_nested(&mut self, words: &[Word], program: Range<usize>, depth: usize) {
        let words = &words[program.clone()];
        if let Some((text, arguments)) = shell::string_of(words) {
            self.in_shell_string = true;
            if depth < DEEPEST {
                self.read_script(&Script::read(text, arguments, &self.env), depth);
            }
        } else if self.launcher.is_external()
            && depth < DEEPEST
            && Launcher::recognise(words, &self.env).is_some()
        {
            let inner = Self::read_at_depth(owned(words), &self.env, depth + 1);
            let in_whole = |at| program.start + at;
            self.program = inner.program.as_ref().map(|at| in_whole(at.start)..in_whole(at.end));
            self.in_shell_string = inner.in_shell_string;
            self.in_container |= inner.in_container;
            self.adopt(inner.launcher, inner.ranks, inner.remote);
        }
    }

    fn read_script(&mut self, script: &Script, depth: usize) {
        let mut env = self.env.clone();
        let mut may_hide_job = false;
        for command in &script.commands {
            let all: Vec<Word> = command.iter().map(Vec::as_slice).collect();
            let is_prefix = |word: &&Word| PREFIXES.iter().any(|known| known.as_bytes() == **word);
            let words = &all[all.iter().take_while(is_prefix).count()..];
            match words {
                [b"cd", folder] => env.enter(os(folder)),
                [.., b"--version"] => {}
                [b"export", ..] => {
                    for (name, value) in words.iter().filter_map(|word| assignment(word)) {
                        env.set(os(name), os(value));
                    }
                }
                _ if words.iter().all(|word| assignment(word).is_some()) => {}
                _ => {
                    // Behind `env`, leading `A=b` words mean what they do to the shell.
                    let argv = owned(&[&[&b"env"[..]], words].concat());
                    let mut inner = Self::read_at_depth(argv, &env, depth + 1);
                    // A word that we cannot know may be a launcher, or options of one.
                    if inner.has_unknown_program() {
                        inner.ranks = None;
                        may_hide_job = true;
                    }
                    match inner.launcher {
                        Launcher::None => may_hide_job |= self.mentions_launcher(words),
                        _ => self.shell_jobs.push(inner),
                    }
                }
            }
        }

        let Some(first) = self.shell_jobs.first() else {
            if may_hide_job {
                self.adopt(Launcher::Unknown, None, false);
            }
            return;
        };
        let agree = self.shell_jobs.iter().all(|job| job.ranks == first.ranks);
        let ranks = first.ranks.filter(|_| agree && !may_hide_job && !script.is_irregular);
        let remote = self.shell_jobs.iter().any(|job| job.remote);
        if !self.launcher.is_external() {
            self.launcher_in_container =
                self.in_container || self.shell_jobs.iter().any(|job| job.launcher_in_container);
        }
        self.adopt(first.launcher, ranks, remote);
    }

    /// Whether what stands in the program's place is known only once the shell runs.
    pub(super) fn has_unknown_program(&self) -> bool {
        self.executable().is_some_and(|word| base_name(word.as_encoded_bytes()).contains(&UNKNOWN))
    }

    /// As in `xargs mpirun`, or `eval 'mpirun -n 4 a'`.
    fn mentions_launcher(&self, words: &[Word]) -> bool {
        let words: Vec<Word> =
            words.iter().flat_map(|word| word.split(u8::is_ascii_whitespace)).collect();
        (0..words.len()).any(|at| Launcher::recognise(&words[at..], &self.env).is_some())
    }

    fn adopt(&mut self, launcher: Launcher, ranks: Option<usize>, remote: bool) {
        self.remote |= remote;
        if !self.launcher.is_external() {
            (self.launcher, self.ranks) = (launcher, ranks);
        } else if launcher.is_external() {
            // Several inner launchers may start a job each, or join in one.
            self.ranks = ranks.filter(|_| self.ranks == Some(1));
        }
    }
}

fn owned(words: &[Word]) -> Vec<OsString> {
    words.iter().map(|word| os(word).into()).collect()
}
