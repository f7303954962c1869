//! Passing over wrappers and containers, and applying what they do to the variables.

use std::ops::Range;

use super::binder;
use super::containers::Runtime;
use super::grammar::Opts;
use super::grammar::Role::*;
use super::inlets::Inlet;
use super::line::Command;
use super::word::{Word, assignment, base_name, os};
use super::wrappers::{self, DEBUGGERS, ENV, Prefix};

impl Command {
    /// Applies the wrappers of a rank's `command`, and returns the words that they run.
    pub(super) fn pass_to_program(
        &mut self,
        words: &[Word],
        command: Range<usize>,
    ) -> Range<usize> {
        let at = self.pass_wrappers(&words[..command.end], command.start);
        let hidden = binder::hidden_program(&words[at..command.end], &self.env);
        self.has_opaque_wrapper |= hidden.is_some();
        at + hidden.unwrap_or(0)..command.end
    }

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
        let (prefix, name_length) = wrappers::find(&words[at..])?;
        let start = at + name_length;
        Some(match prefix {
            Prefix::Options(grammar) => grammar.read(words, start, Some(&self.env)).end,
            Prefix::Activation(grammar) => {
                self.has_opaque_wrapper = true;
                grammar.read(words, start, Some(&self.env)).end
            }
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

    /// Applies the options at `start`, and returns the index of the container's command.
    fn pass_container(&mut self, runtime: &Runtime, words: &[Word], start: usize) -> Option<usize> {
        let (grammar, image_words) = runtime.syntax();
        let opts = grammar.read(words, start, None);
        let command = opts.end + image_words;
        // Otherwise the image chooses the program.
        words.get(command).filter(|word| !word.starts_with(b"-"))?;
        self.in_container = true;
        self.enter_container(runtime, &opts, start, command);
        Some(command)
    }

    fn enter_container(&mut self, runtime: &Runtime, opts: &Opts, start: usize, command: usize) {
        let outside = self.variables();
        let inlet = match runtime {
            Runtime::Docker | Runtime::Enroot => Some((start, Inlet::Option("--env"))),
            // Apptainer's `--env` would split and evaluate our values.
            _ => opts.has(ClearEnv).then_some((command, Inlet::EnvProgram)),
        };
        if inlet.is_some() {
            self.clear_env();
            self.forwarding.after_clearing = inlet;
        }
        let is_separator = |byte: &u8| *byte == b',' && matches!(runtime, Runtime::Apptainer);
        for item in opts.all(SetEnv).flat_map(|opt| opt.value.split(is_separator)) {
            match assignment(item) {
                Some((name, value)) => self.set(name, value),
                None => self.keep(item, &outside),
            }
        }
    }
}
