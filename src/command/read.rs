//! Reading a command line, and in turn the commands inside it: those of a shell's string, and a
//! launcher that follows another.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use super::binder;
use super::launchers::Launcher;
use super::line::Command;
use super::shell::{self, Script};
use super::word::{Word, assignment, os};
use crate::base::env::Env;

/// Commands within commands are followed this far.
const DEEPEST: usize = 4;

/// The shell's words that a command follows.
const PREFIXES: [&str; 10] =
    ["if", "then", "elif", "else", "while", "until", "do", "!", "{", "eval"];

impl Command {
    pub fn read(argv: Vec<OsString>, env: &Env) -> Self {
        Self::read_at_depth(argv, env, 0)
    }

    /// `depth` counts the commands that this one stands inside.
    fn read_at_depth(argv: Vec<OsString>, env: &Env, depth: usize) -> Self {
        let mut command = Self { env: env.clone(), ..Self::default() };
        let words: Vec<Word> = argv.iter().map(|word| word.as_bytes()).collect();
        command.program = command.find_program(&words).filter(|program| !program.is_empty());
        if let Some(program) = command.program.clone() {
            command.read_nested(&words, program, depth);
        }
        if command.env.get("ROCSHMEM_SLR_NP").is_some() {
            command.ranks = command.ranks.or(command.env.number("ROCSHMEM_SLR_NP"));
            if command.launcher == Launcher::None {
                command.launcher = Launcher::Slr;
            }
        }
        command.argv = argv;
        command
    }

    /// Applies the wrappers and the launcher, and returns the words that they run.
    fn find_program(&mut self, words: &[Word]) -> Option<Range<usize>> {
        let at = self.pass_wrappers(words, 0);
        let launcher_at = |at| Some((at, Launcher::recognise(&words[at..], &self.env)?));
        let hidden_at = |at| Some(at + binder::hidden_program(&words[at..], &self.env)?);
        let (at, (launcher, name_length)) = match launcher_at(at) {
            Some(found) => found,
            None => {
                let Some(hidden) = hidden_at(at) else { return Some(at..words.len()) };
                // The unknown wrapper may stand before the launcher.
                let Some(found) = (at + 1..hidden).find_map(launcher_at) else {
                    return Some(hidden..words.len());
                };
                self.has_opaque_wrapper = true;
                found
            }
        };
        self.launcher = launcher;
        self.launcher_in_container = self.in_container;
        let part = self.read_launch(words, at, at + name_length)?;
        Some(self.pass_to_program(words, part))
    }

    /// Takes in the job that the program at `program` starts, if it starts one.
    fn read_nested(&mut self, words: &[Word], program: Range<usize>, depth: usize) {
        let words = &words[program.clone()];
        if let Some((text, arguments)) = shell::string_of(words) {
            self.in_shell_string = true;
            if depth < DEEPEST {
                self.read_script(&Script::read(text, arguments, &self.env), depth);
            } else {
                self.adopt(Launcher::Unknown, None, false);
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
        // Whether `env` and the files are still as the next command will find them.
        let mut is_untouched = !script.is_irregular;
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
                [b"set", [b'-', ..]] | [b"set", [b'-', .., b'o'], _] => {}
                _ if words.iter().all(|word| assignment(word).is_some()) => is_untouched = false,
                _ => {
                    // Behind `env`, leading `A=b` words mean what they do to the shell.
                    let argv = owned(&[&[&b"env"[..]], words].concat());
                    let mut inner = Self::read_at_depth(argv, &env, depth + 1);
                    // A word that we cannot know may be a launcher, or options of one.
                    if inner.has_unknown_program() {
                        inner.ranks = None;
                        may_hide_job = true;
                    }
                    self.string_begins_with_job |=
                        is_untouched && inner.launcher.is_external() && words.len() == all.len();
                    is_untouched = false;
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
