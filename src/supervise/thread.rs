//! What a tracer needs to know of one thread, from proc_pid_status(5).

use std::fs;

use rustix::process::Pid;

use crate::process::table;

pub struct Thread {
    pub id: Pid,
    status: String,
}

impl Thread {
    pub fn read(id: Pid) -> Option<Self> {
        let status = fs::read(format!("/proc/{id}/status")).ok()?;
        Some(Self { id, status: String::from_utf8_lossy(&status).into() })
    }

    /// All threads of a process.
    pub fn all_of(process: Pid) -> Vec<Self> {
        let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| parse_id(entry.file_name().to_str()?));
        ids.filter_map(Self::read).collect()
    }

    fn field(&self, key: &str) -> &str {
        self.status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().trim()
    }

    pub fn name(&self) -> &str {
        self.field("Name:")
    }

    /// Whether it is a rank's watcher, or a process that one has forked.
    pub fn is_watchers(&self) -> bool {
        self.name().as_bytes() == table::WATCHER_NAME.to_bytes()
    }

    pub fn process(&self) -> Pid {
        parse_id(self.field("Tgid:")).unwrap_or(self.id)
    }

    pub fn parent(&self) -> Option<Pid> {
        parse_id(self.field("PPid:"))
    }

    pub fn tracer(&self) -> Option<Pid> {
        parse_id(self.field("TracerPid:"))
    }

    /// By job control, and not for a tracer.
    pub fn is_stopped(&self) -> bool {
        self.field("State:").starts_with('T')
    }

    pub fn has_ended(&self) -> bool {
        self.field("State:").starts_with(['Z', 'X'])
    }

    pub fn catches_or_ignores(&self, signal: i32) -> bool {
        let masks = ["SigCgt:", "SigIgn:"].map(|key| u128::from_str_radix(self.field(key), 16));
        masks.into_iter().flatten().any(|mask| mask >> (signal - 1) & 1 == 1)
    }

    /// The address of the instruction at which it is stopped.
    pub fn position(&self) -> Option<u64> {
        let line = fs::read_to_string(format!("/proc/{}/syscall", self.id)).ok()?;
        u64::from_str_radix(line.trim_end().rsplit_once(" 0x")?.1, 16).ok()
    }
}

fn parse_id(digits: &str) -> Option<Pid> {
    Pid::from_raw(digits.parse().ok()?)
}
