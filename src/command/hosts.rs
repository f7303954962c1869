//! Where a job's ranks may run: host lists, hostfiles and batch allocations.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use super::shell;
use crate::base::env::{Env, host_name};
use crate::base::{console, text};

/// Host names with their slots.
#[derive(Default)]
pub struct Hosts {
    named: BTreeMap<String, Slots>,
    /// A file could not be read, so there may be others.
    incomplete: bool,
}

#[derive(Default)]
struct Slots {
    total: usize,
    mentions: usize,
    /// Named in a file with no count.
    uncounted: bool,
}

impl Hosts {
    /// `a:4,b`
    pub fn add_list(&mut self, list: &str) {
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, slots) = split_slots(entry);
            self.add(name, slots.or(Some(1)));
        }
    }

    /// Lines of `name slots=4` (Open MPI), `name:4` (Hydra), `name 4 queue` (SGE) or
    /// `rank 0=name slot=1` (a rankfile).
    pub fn add_file(&mut self, path: &Path) {
        let Some(text) = read_launcher_file(path) else {
            self.incomplete = true;
            return;
        };
        for line in text::content_lines(&text) {
            let mut words = line.split_whitespace();
            match (words.next(), words.clone().next().and_then(|word| word.split_once('='))) {
                (Some("rank"), Some((_, name))) => self.add(name, Some(1)),
                (first, _) => {
                    let (name, slots) = split_slots(first.unwrap_or_default());
                    let stated =
                        || words.find_map(|word| word.trim_start_matches("slots=").parse().ok());
                    self.add(name, slots.or_else(stated));
                }
            }
        }
    }

    fn add(&mut self, name: &str, count: Option<usize>) {
        let slots = self.named.entry(name.to_lowercase()).or_default();
        slots.total = slots.total.saturating_add(count.unwrap_or(1));
        slots.mentions += 1;
        slots.uncounted |= count.is_none();
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && !self.incomplete
    }

    pub fn count(&self) -> Option<usize> {
        (!self.incomplete).then_some(self.named.len())
    }

    /// The sum of the slots. To Open MPI, a lone line without a count means that host's cores.
    pub fn slots(&self, lone_line_is_one: bool) -> Option<usize> {
        let is_open = |slots: &Slots| slots.uncounted && slots.mentions == 1 && !lone_line_is_one;
        let mut all = self.named.values();
        let sum = all.try_fold(0, |sum, s| s.total.checked_add(sum).filter(|_| !is_open(s)));
        sum.filter(|_| !self.incomplete)
    }

    /// The sum of the slots, if there are hosts and each was given a count.
    pub fn stated_slots(&self) -> Option<usize> {
        let all_counted = self.named.values().all(|slots| !slots.uncounted);
        self.slots(false).filter(|_| all_counted && !self.is_empty())
    }

    pub fn may_be_remote(&self) -> bool {
        self.incomplete || !self.named.keys().all(|name| is_this_host(name))
    }
}

fn split_slots(entry: &str) -> (&str, Option<usize>) {
    match entry.split_once(':') {
        Some((name, slots)) if !name.is_empty() => (name, slots.parse().ok()),
        _ => (entry, None),
    }
}

fn is_this_host(name: &str) -> bool {
    let own = host_name().to_lowercase();
    name == "localhost"
        || name == own
        || Some(name) == own.split('.').next()
        || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A file that is meant for the launcher, which has the last word on it.
pub fn read_launcher_file(path: &Path) -> Option<String> {
    if path.as_os_str().as_encoded_bytes().contains(&shell::UNKNOWN) {
        return None;
    }
    // To read a pipe, as in `--hostfile <(...)`, would be to take it from the launcher.
    if path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir()) {
        return None;
    }
    text::read(path, text::CONFIG_LIMIT_MIB).inspect_err(|error| console::warn(error)).ok()
}

/// The batch job that we run inside, as its variables describe it.
pub struct Allocation<'a>(pub &'a Env);

impl Allocation<'_> {
    pub fn slurm_nodes(&self) -> Option<usize> {
        self.0.number("SLURM_JOB_NUM_NODES").or_else(|| self.0.number("SLURM_NNODES"))
    }

    pub fn slurm_tasks(&self) -> Option<usize> {
        // `4(x2),3` is eleven.
        let tasks = |group: &str| match group.trim_end_matches(')').split_once("(x") {
            Some((each, nodes)) => each.parse::<usize>().ok()?.checked_mul(nodes.parse().ok()?),
            None => group.parse().ok(),
        };
        let listed = || sum(self.0.text("SLURM_TASKS_PER_NODE")?.split(',').map(tasks));
        self.0.number("SLURM_NTASKS").or_else(listed)
    }

    /// The hosts that PBS, SGE or LSF lists.
    pub fn hosts(&self) -> Hosts {
        let Some(file) = self.0.get("PBS_NODEFILE").or_else(|| self.0.get("PE_HOSTFILE")) else {
            return self.lsf_hosts();
        };
        let mut hosts = Hosts::default();
        hosts.add_file(&self.0.path(file));
        hosts
    }

    pub fn lsf_hosts(&self) -> Hosts {
        let mut hosts = Hosts::default();
        if let Some(pairs) = self.0.text("LSB_MCPU_HOSTS") {
            // `a 4 b 4`
            let mut words = pairs.split_whitespace();
            while let Some(name) = words.next() {
                hosts.add(name, words.next().and_then(|slots| slots.parse().ok()));
            }
        } else if let Some(names) = self.0.text("LSB_HOSTS") {
            hosts.add_list(&names.replace(' ', ","));
        } else if let Some(file) = self.0.get("LSB_DJOB_HOSTFILE") {
            hosts.add_file(&self.0.path(file));
        }
        hosts
    }
}

/// The sum, if every term is known.
pub fn sum(terms: impl IntoIterator<Item = Option<usize>>) -> Option<usize> {
    terms.into_iter().try_fold(0, |sum, term| term?.checked_add(sum))
}
