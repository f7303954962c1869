//! Reading a launcher's part of a command line.

use std::ops::Range;

use super::given_parameter::Given;
use super::grammar::{Opts, Role};
use super::hosts::{Hosts, read_launcher_file};
use super::launcher_call::LauncherCall;
use super::launchers::Launcher;
use super::line::Command;
use super::part::Part;
use super::word::{Word, assignment, number, os};
use crate::base::text;

impl Command {
    /// Reads the launcher at `at`, whose options begin at `start`. Returns the words of the first
    /// part's program, unless a file names it.
    pub(super) fn read_launch(
        &mut self,
        words: &[Word],
        at: usize,
        start: usize,
    ) -> Option<Range<usize>> {
        let (parts, ends) = self.split_parts(words, start);
        let first = &parts[0];
        let launcher_env = self.env.clone();
        let launch = LauncherCall {
            launcher: self.launcher,
            path: words[at],
            shared: first,
            env: &launcher_env,
        };
        self.forwarding.note_launcher(at, first);
        self.read_timeout(first);
        self.read_binding(&parts);
        self.apply_variables(&parts, parts.first());

        let size = match first.last(Role::PartsFile) {
            None => launch.size(&parts),
            Some(file) => {
                let text = read_launcher_file(&launcher_env.path(os(file))).unwrap_or_default();
                let read_part = |part| {
                    let words: Vec<_> = str::split_whitespace(part).map(str::as_bytes).collect();
                    self.launcher.grammar().read(&words, 0, Some(&launcher_env))
                };
                let parts = text::content_lines(&text).flat_map(|line| line.split(" : "));
                let parts: Vec<_> =
                    parts.map(|part| part.trim_end_matches(" :")).map(read_part).collect();
                // The ranks see these, though the command line does not set them.
                let from_command_line = self.rank_env.clone();
                self.apply_variables(&parts, parts.first());
                self.rank_env = from_command_line;
                self.chooses_binding |=
                    parts.iter().any(|part| part.has(Role::MapBy) || binds(part));
                launch.size(&parts)
            }
        };
        self.ranks = size.ranks;
        self.remote = size.remote;
        if let Some(mask) = launch.own_mask() {
            self.env.set("CUDA_VISIBLE_DEVICES", mask);
        }
        if let Some(file) = launcher_env.get("HOSTFILE").filter(|_| self.launcher.is_mpirun()) {
            let mut hosts = Hosts::default();
            hosts.add_file(&launcher_env.path(file));
            self.remote |= hosts.may_be_remote();
        }

        self.launcher_env = launcher_env;
        if self.launcher == Launcher::Srun && !first.has(Role::Export) {
            self.export_by_default();
        }
        self.parts.push(Part::new(first, ends[0], self.env.clone()));
        self.env = self.parts[0].env.clone();
        for (own, end) in parts.iter().zip(&ends).skip(1) {
            let env = self.launcher_env.clone();
            let mut alone = Self { launcher: self.launcher, env, ..Self::default() };
            alone.apply_variables(&parts, Some(own));
            self.parts.push(Part::new(own, *end, alone.env));
        }
        Some(&self.parts[0]).filter(|part| !part.is_in_file).map(|part| part.command.clone())
    }

    /// The options of each part, and the index at which each part ends.
    fn split_parts<'a>(
        &mut self,
        words: &[Word<'a>],
        mut start: usize,
    ) -> (Vec<Opts<'a>>, Vec<usize>) {
        let (mut parts, mut ends) = (Vec::new(), Vec::new());
        loop {
            let opts = self.launcher.grammar().read(words, start, Some(&self.env));
            let colon = words[opts.end..].iter().position(|word| *word == b":");
            let colon = colon.filter(|_| self.launcher.has_parts()).map(|at| opts.end + at);
            self.forwarding.note_part(start, &opts);
            parts.push(opts);
            ends.push(colon.unwrap_or(words.len()));
            match colon {
                Some(colon) => start = colon + 1,
                None => return (parts, ends),
            }
        }
    }

    fn read_timeout(&mut self, opts: &Opts) {
        let seconds = opts.last(Role::Timeout).and_then(number).or_else(|| {
            ["MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT"]
                .iter()
                .find_map(|name| self.env.number(name))
                .filter(|_| self.launcher.is_mpirun())
        });
        let seconds = seconds.and_then(|seconds| u32::try_from(seconds).ok()).filter(|s| *s > 0);
        self.launcher_timeout = seconds.map(|s| std::time::Duration::from_secs(s.into()));
    }

    fn read_binding(&mut self, parts: &[Opts]) {
        self.chooses_binding = parts.iter().any(binds);
        self.parameters = parts.iter().flat_map(Given::all_in).collect();
    }

    /// Applies what the options set for the ranks of the part `own`.
    fn apply_variables(&mut self, parts: &[Opts], own: Option<&Opts>) {
        for opt in parts.iter().flat_map(|part| part.all(Role::SetGlobalEnvPair)) {
            self.set(opt.value, opt.second);
        }
        for opt in own.iter().flat_map(|part| &part.found) {
            match (opt.role, assignment(opt.value), opt.value.strip_prefix(b"-")) {
                (Role::SetEnvPair, ..) => self.set(opt.value, opt.second),
                (Role::SetEnv, Some((name, value)), _) => self.set(name, value),
                (Role::SetEnv, _, Some(name)) if self.launcher == Launcher::Flux => {
                    self.unset(name)
                }
                (Role::UnsetEnv, ..) => self.unset(opt.value),
                (Role::Export, ..) => self.export(opt.value),
                _ => {}
            }
        }
    }

    /// srun's `--export`: without `ALL`, the ranks get only what is listed; with it, a value that
    /// the caller has already wins.
    fn export(&mut self, list: Word) {
        let items = || list.split(|byte| *byte == b',');
        let before = self.variables();
        let all = items().any(|item| item.eq_ignore_ascii_case(b"ALL"));
        if !all {
            self.clear_env();
        }
        for item in items() {
            match assignment(item) {
                Some((name, _)) if all && before.all.raw(os(name)).is_some() => {}
                Some((name, value)) => self.set(name, value),
                None => self.keep(item, &before),
            }
        }
    }

    fn export_by_default(&mut self) {
        let Some(list) = self.default_export() else { return };
        let from_command_line = self.rank_env.clone();
        self.export(list.as_bytes());
        // The ranks see what the list sets, though the command line does not set it.
        self.rank_env.retain(|name, _| from_command_line.contains_key(name));
    }
}

fn binds(opts: &Opts) -> bool {
    let roles = [Role::Binding, Role::BindingFlag, Role::RankFile, Role::PerResource];
    roles.into_iter().any(|role| opts.has(role))
}
