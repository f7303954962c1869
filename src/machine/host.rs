//! The host's cores, memory and shared memory, as far as this process may use them.

use std::path::{Path, PathBuf};

use super::sysroot::Sysroot;

#[derive(Default)]
pub struct SharedMemory {
    pub size_mib: u64,
    pub free_mib: u64,
}

pub fn shared_memory(root: &Sysroot) -> SharedMemory {
    rustix::fs::statvfs(root.path("dev/shm")).map_or_else(
        |_| SharedMemory::default(),
        |fs| SharedMemory {
            size_mib: fs.f_blocks.saturating_mul(fs.f_frsize) >> 20,
            free_mib: fs.f_bavail.saturating_mul(fs.f_frsize) >> 20,
        },
    )
}

pub fn cores(root: &Sysroot) -> u64 {
    let affinity = rustix::thread::sched_getaffinity(None).map(|cpus| cpus.count().into());
    let quota = |folder: PathBuf| {
        let read = |file| root.read(folder.join(file)).ok();
        let text = read("cpu.max").or_else(|| {
            Some(format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?))
        })?;
        let (quota, period) = text.split_once(' ')?;
        quota.parse::<u64>().ok()?.checked_div(period.parse().ok()?)
    };
    cgroups(root, "cpu").into_iter().filter_map(quota).chain(affinity).min().unwrap_or(1)
}

pub fn memory_mib(root: &Sysroot) -> u64 {
    let total_kib = || {
        let meminfo = root.read("proc/meminfo").or_else(|_| root.read("/proc/meminfo")).ok()?;
        meminfo.split_once("MemTotal:")?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    let limit = |folder: PathBuf| {
        let read = |file| root.read(folder.join(file));
        read("memory.max").or_else(|_| read("memory.limit_in_bytes")).ok()?.parse::<u64>().ok()
    };
    let limits = cgroups(root, "memory").into_iter().filter_map(limit).map(|bytes| bytes >> 20);
    limits.chain(total_kib().map(|kib| kib >> 10)).min().unwrap_or(u64::MAX >> 1)
}

/// Our cgroup's folder and those above it, any of which can hold a limit, in versions 1 and 2.
fn cgroups(root: &Sysroot, controller: &str) -> Vec<PathBuf> {
    let membership = root.read("proc/self/cgroup").unwrap_or_else(|_| "0::/".into());
    let mut folders = Vec::new();
    for line in membership.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        if controllers.is_empty() || controllers.split(',').any(|name| name == controller) {
            let mount = Path::new("sys/fs/cgroup").join(controllers);
            let groups = Path::new(group.trim_start_matches('/')).ancestors();
            folders.extend(groups.map(|group| mount.join(group)));
        }
    }
    folders
}

/// How many processes the kernel has killed for lack of memory, in our cgroup and those below it.
pub fn oom_kills(root: &Sysroot) -> Option<u64> {
    cgroups(root, "memory").into_iter().find_map(|folder| {
        let read = |file| root.read(folder.join(file));
        let events = read("memory.events").or_else(|_| read("memory.oom_control")).ok()?;
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    })
}
