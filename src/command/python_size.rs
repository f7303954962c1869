//! The size of a job under Python's launchers: torchrun, deepspeed, accelerate and horovodrun.

use super::grammar::{Opts, Role};
use super::hosts::{Allocation, Hosts, read_launcher_file, sum};
use super::launcher_call::{LauncherCall, Size, exact_count};
use super::launchers::Launcher;
use super::word::{Word, number, os};
use crate::base::text;

/// More GPUs than any host has.
const MOST_GPUS: usize = 1024;

impl LauncherCall<'_> {
    pub(super) fn torchrun_size(&self, opts: &Opts) -> Size {
        // `PET_NAME` stands in for the option `--name`.
        let count = |role, variable| match (opts.last(role), self.env.get(variable)) {
            (Some(word), _) => exact_count(word),
            (None, Some(value)) => exact_count(value.as_encoded_bytes()),
            (None, None) => Some(1),
        };
        let nodes = count(Role::Nodes, "PET_NNODES");
        let each = count(Role::PerNode, "PET_NPROC_PER_NODE");
        Size { ranks: product(nodes, each), remote: nodes != Some(1) }
    }

    pub(super) fn deepspeed_size(&self, opts: &Opts) -> Size {
        // Without its hostfile, deepspeed runs on this host.
        let file = self.env.path(os(opts.last(Role::HostFile).unwrap_or(b"/job/hostfile")));
        let mut hosts = Hosts::default();
        if file.exists() {
            hosts.add_file(&file);
        }
        let listed = if hosts.is_empty() { Some(1) } else { hosts.count() };
        let nodes = opts.last(Role::Nodes).map_or(listed, number);
        let ranks = if let Some(included) = opts.last(Role::Devices) {
            // `a:0,1@b:2`; a host without a list gives all that it has.
            let count = |host| Some(gpus_of(host)?.split(|byte| *byte == b',').count());
            sum(included.split(|byte| *byte == b'@').map(count))
        } else if let Some(each) = opts.last(Role::PerNode) {
            product(nodes, number(each))
        } else if hosts.is_empty() || opts.has(Role::Nodes) || opts.has(Role::PerResource) {
            None
        } else {
            hosts.slots(false)
        };
        Size { ranks, remote: hosts.may_be_remote() || nodes > Some(1) }
    }

    pub(super) fn accelerate_size(&self, opts: &Opts) -> Size {
        let file = opts.last(Role::SettingsFile).map(|file| self.env.path(os(file)));
        let settings = file.and_then(|file| read_launcher_file(&file)).unwrap_or_default();
        // One key on each line, in YAML or JSON.
        let setting = |key: &str| {
            let mut pairs = text::content_lines(&settings).filter_map(|line| line.split_once(':'));
            let (_, value) = pairs.find(|(name, _)| name.trim_matches('"') == key)?;
            value.trim_matches([' ', ',']).parse().ok()
        };
        let machines = opts.last(Role::Nodes).map_or_else(|| setting("num_machines"), number);
        let remote = machines > Some(1) || self.hosts(opts).may_be_remote();
        Size { ranks: setting("num_processes"), remote }
    }

    pub(super) fn horovodrun_size(&self, opts: &Opts) -> Size {
        let mut hosts = self.hosts(opts);
        // LSF is the one batch system that it asks.
        if hosts.is_empty() {
            hosts = Allocation(self.env).lsf_hosts();
        }
        Size { ranks: None, remote: hosts.may_be_remote() || opts.has(Role::HostScript) }
    }

    /// The `CUDA_VISIBLE_DEVICES` that the launcher gives its ranks in place of the caller's.
    pub fn own_mask(&self) -> Option<String> {
        let devices = self.shared.last(Role::Devices);
        let text = |word| String::from_utf8_lossy(word).into_owned();
        match (self.launcher, devices) {
            (Launcher::Accelerate, Some(ids)) if ids != b"all" => Some(text(ids)),
            (Launcher::Deepspeed, Some(host)) => gpus_of(host).map(text),
            (Launcher::Deepspeed, None) => {
                let count = number(self.shared.last(Role::PerNode)?)?;
                Some(text::join(0..count.min(MOST_GPUS), ","))
            }
            _ => None,
        }
    }
}

/// The `0,1` of `host:0,1`.
fn gpus_of(host: Word<'_>) -> Option<Word<'_>> {
    memchr::memchr(b':', host).map(|colon| &host[colon + 1..])
}

fn product(nodes: Option<usize>, each: Option<usize>) -> Option<usize> {
    nodes?.checked_mul(each?)
}
