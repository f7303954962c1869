//! The places in a command line where variables can be added, and how they are written there.

use super::grammar::{Opts, Role};

/// How variables are written at some place in a command line.
#[derive(Clone, Copy)]
pub enum Inlet {
    /// `A=b`, for an `env` that is there already.
    Assignments,
    /// `env A=b`
    EnvProgram,
    /// `OPTION A=b`
    Option(&'static str),
}

#[derive(Clone, Default)]
pub struct Forwarding {
    /// Unset if the launcher is not among the command's own words.
    pub(super) launcher_at: Option<usize>,
    /// Where each part's options begin.
    pub(super) option_starts: Vec<usize>,
    /// Where each part's command begins.
    pub(super) command_starts: Vec<usize>,
    /// The word after the first part's last option.
    pub(super) options_end: usize,
    /// The word that holds srun's `--export` list.
    pub(super) export_at: Option<usize>,
    /// The launcher was told not to pass on its whole environment.
    pub(super) restricted: bool,
    /// Some of `command_starts` rest on a guess about an unknown option.
    pub(super) starts_are_guessed: bool,
    /// What follows the last wrapper that empties the environment.
    pub after_clearing: Option<(usize, Inlet)>,
}

impl Forwarding {
    pub fn note_launcher(&mut self, at: usize, opts: &Opts) {
        self.launcher_at = Some(at);
        self.options_end = opts.found.last().map_or(self.option_starts[0], |opt| opt.at + 1);
        self.export_at = opts.all(Role::Export).next_back().map(|opt| opt.at);
        self.restricted = opts.has(Role::ForwardNone) || opts.has(Role::ForwardOnly);
    }

    pub fn note_part(&mut self, start: usize, opts: &Opts) {
        self.option_starts.push(start);
        self.command_starts.push(opts.end);
        self.starts_are_guessed |= opts.has_doubtful_end;
    }

    pub fn has_several_parts(&self) -> bool {
        self.option_starts.len() > 1
    }
}
