//! Reading a launcher's part of a command line.

use super::grammar::{Opts, Role, Word, assignment, contains, number};
use super::hosts::{Hosts, read_launcher_file};
use super::size::Launch;
use super::{Command, Launcher, os};
use crate::base::text;

impl Command {
    /// Reads the launcher at `at`, whose options begin at `start`. Returns the words of the first
    /// part's program, unless a file names it.
    pub(super) fn read_launch(
        &mut self,
        words: &[Word],
        at: usize,
        start: usize,
    ) -> Option<std::ops::Range<usize>> {
        let (parts, first_end) = self.split_parts(words, start);
        let first = &parts[0];
        let launcher_env = self.env.clone();
        let launch =
            Launch { launcher: self.launcher, path: words[at], shared: first, env: &launcher_env };
        self.forwarding.note(at, first);
        self.read_tuning(first);
        self.apply_variables(&parts);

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
                self.apply_variables(&parts);
                self.rank_env = from_command_line;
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

        if let Some(folder) = first.last(Role::Folder) {
            self.env.enter(os(folder));
        }
        self.search_path = first.last(Role::SearchPath).map(|path| os(path).into());
        let in_file = first.has(Role::PartsFile) || first.has(Role::ProgramsInFile);
        (!in_file).then_some(first.end..first_end)
    }

    /// The options of each part, and the index at which the first part ends.
    fn split_parts<'a>(&mut self, words: &[Word<'a>], mut start: usize) -> (Vec<Opts<'a>>, usize) {
        let mut parts = Vec::new();
        let mut first_end = None;
        loop {
            let opts = self.launcher.grammar().read(words, start, Some(&self.env));
            let colon = words[opts.end..].iter().position(|word| *word == b":");
            let end = colon.filter(|_| self.launcher.has_parts()).map(|colon| opts.end + colon);
            self.forwarding.part_starts.push(start);
            parts.push(opts);
            let first_end = *first_end.get_or_insert(end.unwrap_or(words.len()));
            match end {
                Some(end) => start = end + 1,
                None => return (parts, first_end),
            }
        }
    }

    fn read_tuning(&mut self, opts: &Opts) {
        let seconds = opts.last(Role::Timeout).and_then(number).or_else(|| {
            ["MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT"]
                .iter()
                .find_map(|name| self.env.number(name))
                .filter(|_| self.launcher.is_mpirun())
        });
        let seconds = seconds.and_then(|seconds| u32::try_from(seconds).ok()).filter(|s| *s > 0);
        self.launcher_timeout = seconds.map(|s| std::time::Duration::from_secs(s.into()));

        let implies_binding = |policy| {
            ["pe=", "pe-list", "numa", "socket", "package", "cache", "rankfile"]
                .iter()
                .any(|word| contains(policy, word))
        };
        self.chooses_binding = opts.has(Role::Binding)
            || opts.has(Role::RankFile)
            || opts.last(Role::MapBy).is_some_and(implies_binding);
        let name = |word| String::from_utf8_lossy(word).into_owned();
        self.parameters = opts.all(Role::Parameter).map(|opt| name(opt.value)).collect();
    }

    /// Applies what the options set for the first part's ranks.
    fn apply_variables(&mut self, parts: &[Opts]) {
        for opt in parts.iter().flat_map(|part| part.all(Role::SetGlobalEnvPair)) {
            self.set(opt.value, opt.second);
        }
        for opt in parts.iter().take(1).flat_map(|part| &part.found) {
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
        let (inherited, set_before) = (self.env.clone(), self.rank_env.clone());
        let all = items().any(|item| item.eq_ignore_ascii_case(b"ALL"));
        if !all {
            self.clear_env();
        }
        for item in items() {
            match (assignment(item), inherited.raw(os(item))) {
                (Some((name, _)), _) if all && inherited.raw(os(name)).is_some() => {}
                (Some((name, value)), _) => self.set(name, value),
                (None, Some(value)) if set_before.contains_key(&*String::from_utf8_lossy(item)) => {
                    self.set(item, value.as_encoded_bytes());
                }
                (None, Some(value)) => self.env.set(os(item), value),
                (None, None) => {}
            }
        }
    }
}
