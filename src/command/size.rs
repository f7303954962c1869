//! How many ranks a launcher's options ask for, and whether any may run on another host.

use super::grammar::{Opts, Role};
use super::hosts::{Allocation, Hosts, sum};
use super::launcher_call::{LauncherCall, Size, exact_count};
use super::launchers::Launcher;
use super::word::{contains, number};

impl LauncherCall<'_> {
    pub fn size(&self, parts: &[Opts]) -> Size {
        let sizes: Vec<_> = parts.iter().map(|part| self.part_size(part)).collect();
        Size {
            ranks: sum(sizes.iter().map(|size| size.ranks)).filter(|total| *total > 0),
            remote: sizes.iter().any(|size| size.remote),
        }
    }

    fn part_size(&self, part: &Opts) -> Size {
        let or_one = |role| part.last(role).map_or(Some(1), exact_count);
        let grid = |outer| {
            let fixed = or_one(outer)?.checked_mul(or_one(Role::PerNode)?);
            fixed.filter(|_| part.has(Role::Sets) || !part.has(Role::PerResource))
        };
        let on_compute_nodes = |ranks| Size { ranks, remote: true };
        let implied = match self.launcher {
            Launcher::Srun => on_compute_nodes(self.srun_ranks(part)),
            Launcher::Flux => on_compute_nodes(grid(Role::Nodes)),
            Launcher::Jsrun => on_compute_nodes(grid(Role::Sets).filter(|_| part.has(Role::Sets))),
            Launcher::Lrun if part.has(Role::OnePerNode) => on_compute_nodes(Some(1)),
            Launcher::Lrun if part.has(Role::Nodes) && part.has(Role::PerNode) => {
                on_compute_nodes(grid(Role::Nodes))
            }
            Launcher::Lrun | Launcher::Aprun => on_compute_nodes(None),
            Launcher::Ibrun => on_compute_nodes(self.ibrun_ranks(part)),
            Launcher::Torchrun => self.torchrun_size(part),
            Launcher::Deepspeed => self.deepspeed_size(part),
            Launcher::Accelerate => self.accelerate_size(part),
            Launcher::Horovodrun => self.horovodrun_size(part),
            _ => self.mpirun_size(part),
        };
        Size { ranks: part.last(Role::Ranks).map_or(implied.ranks, number), ..implied }
    }

    fn srun_ranks(&self, part: &Opts) -> Option<usize> {
        let states_grid = part.has(Role::Nodes) && part.has(Role::PerNode);
        if let Some(allocated) = self.env.number("SLURM_NTASKS").filter(|_| !states_grid) {
            return Some(allocated);
        }
        let nodes = match part.last(Role::Nodes) {
            _ if part.has(Role::PerResource) => None,
            Some(nodes) => exact_count(nodes),
            None if part.has(Role::Hosts) => None,
            None => Allocation(self.env).slurm_nodes().or(Some(1)),
        };
        let allocated = self.env.number("SLURM_NTASKS_PER_NODE").or(Some(1));
        nodes?.checked_mul(part.last(Role::PerNode).map_or(allocated, number)?)
    }

    fn ibrun_ranks(&self, part: &Opts) -> Option<usize> {
        let allocation = Allocation(self.env);
        let by_variable = || self.env.number("IBRUN_TASKS_PER_NODE").map(Some);
        match per_node(part).or_else(by_variable) {
            Some(each) => each?.checked_mul(allocation.slurm_nodes()?),
            None => allocation.slurm_tasks(),
        }
    }

    fn mpirun_size(&self, part: &Opts) -> Size {
        let hosts =
            [part, self.shared].into_iter().map(|opts| self.hosts(opts)).find(|h| !h.is_empty());
        let hosts = hosts.unwrap_or_else(|| self.default_hosts());
        let (nodes, slots, remote) = if hosts.is_empty() {
            let allocation = Allocation(self.env);
            let (slurm, listed) = (allocation.slurm_nodes(), allocation.hosts());
            let nodes = slurm.or(listed.count()).map(|nodes| nodes.max(1));
            let slots = allocation.slurm_tasks().or_else(|| listed.stated_slots());
            (nodes, slots, slurm > Some(1) || listed.may_be_remote())
        } else {
            // Intel MPI and PALS fill the cores of the hosts they are given.
            let fills_cores = self.launcher == Launcher::Pals
                || (self.launcher == Launcher::Hydra && contains(self.path, "/oneapi/"));
            let slots = hosts.slots(self.launcher == Launcher::Hydra).filter(|_| !fills_cores);
            (hosts.count(), slots, hosts.may_be_remote())
        };
        let ranks = match per_node(part).or_else(|| per_node(self.shared)) {
            Some(each) => each.zip(nodes).and_then(|(each, nodes)| each.checked_mul(nodes)),
            None => slots,
        };
        Size { ranks, remote }
    }

    fn default_hosts(&self) -> Hosts {
        let variables: &[_] = match self.launcher {
            Launcher::OpenMpi => {
                &["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"]
            }
            Launcher::Hydra => &["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"],
            _ => &[
                "HYDRA_HOST_FILE",
                "I_MPI_HYDRA_HOST_FILE",
                "OMPI_MCA_orte_default_hostfile",
                "PRTE_MCA_prte_default_hostfile",
            ],
        };
        let mut hosts = Hosts::default();
        if let Some(file) = variables.iter().find_map(|name| self.env.get(name)) {
            hosts.add_file(&self.env.path(file));
        }
        hosts
    }
}

/// The ranks on each node, if the options speak of that; `Some(None)` if they leave it open.
fn per_node(opts: &Opts) -> Option<Option<usize>> {
    opts.found.iter().rev().find_map(|opt| match opt.role {
        Role::PerNode => Some(number(opt.value)),
        Role::OnePerNode => Some(Some(1)),
        Role::PerResource => Some(None),
        Role::MapBy => {
            // `--map-by ppr:2:node`, or `--ppr 2:node`.
            let pattern = opt.value.strip_prefix(b"ppr:").unwrap_or(opt.value);
            let mut fields = pattern.split(|byte| *byte == b':');
            let each = fields.next().and_then(number)?;
            Some(
                Some(each)
                    .filter(|_| fields.next().is_some_and(|f| f.eq_ignore_ascii_case(b"node"))),
            )
        }
        _ => None,
    })
}
