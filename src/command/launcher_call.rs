//! A launcher with its options: what the size of a job is worked out from.

use super::grammar::{Opts, Role};
use super::hosts::Hosts;
use super::launchers::Launcher;
use super::word::{Word, number, os};
use crate::base::env::Env;

pub struct Size {
    pub ranks: Option<usize>,
    pub remote: bool,
}

pub struct LauncherCall<'a> {
    pub launcher: Launcher,
    /// The launcher's own word.
    pub path: Word<'a>,
    /// The options of the first part, which the others fall back on.
    pub shared: &'a Opts<'a>,
    pub env: &'a Env,
}

impl LauncherCall<'_> {
    pub(super) fn hosts(&self, opts: &Opts) -> Hosts {
        let mut hosts = Hosts::default();
        for list in opts.all(Role::Hosts) {
            hosts.add_list(&String::from_utf8_lossy(list.value));
        }
        for given in opts.all(Role::HostsOrFile) {
            match self.env.path(os(given.value)) {
                file if file.exists() => hosts.add_file(&file),
                _ => hosts.add_list(&String::from_utf8_lossy(given.value)),
            }
        }
        // With both, the list picks among the file's hosts.
        let by_parameter =
            opts.all(Role::Parameter).find(|opt| opt.value.ends_with(b"_default_hostfile"));
        let file = opts
            .last(Role::RankFile)
            .or(opts.last(Role::HostFile))
            .or(by_parameter.map(|opt| opt.second));
        if let Some(file) = file.filter(|_| hosts.is_empty()) {
            hosts.add_file(&self.env.path(os(file)));
        }
        hosts
    }
}

/// A number, or a range such as `2-2` or `1:1` that holds only one.
pub fn exact_count(word: Word) -> Option<usize> {
    let mut bounds = word.split(|byte| b"-:".contains(byte)).map(number);
    let first = bounds.next()?;
    first.filter(|_| bounds.all(|bound| bound == first))
}
