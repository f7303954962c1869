//! A machine-wide board of who holds what, made of kernel locks alone.
//!
//! Each mark is a shared lock on one byte of a *folder*: the high bits of the offset say what is
//! held and the low bits by whom. Anyone who can read the folder can add a mark and list the
//! others', a mark vanishes with its last holder, and there is no file to own, plant or clean up.

use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::process::Pid;
use xxhash_rust::xxh64::xxh64;

use crate::base::sys;

const MARK_BITS: u32 = 38;
const SUBJECT_BITS: u32 = 24;
const PID_BITS: u32 = 22;

/// A holder, or a place in a queue.
pub type Mark = i64;

/// Something that can be marked.
#[derive(Clone, Copy)]
pub struct Subject(i64);

impl Subject {
    /// One name within different scopes makes different subjects.
    pub fn new(scope: Mark, name: &str) -> Self {
        Self(((xxh64(name.as_bytes(), scope as u64) >> (64 - SUBJECT_BITS)) << MARK_BITS) as i64)
    }

    fn bytes(self, marks: Range<Mark>) -> Range<i64> {
        self.0 + marks.start..self.0 + marks.end
    }
}

pub struct Board {
    folder: File,
    /// Tells apart equal process ids in containers that share the folder.
    namespace: i64,
}

impl Board {
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = || File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path);
        let folder = open().or_else(|_| {
            fs::create_dir_all(path)?;
            let folder = open()?;
            // Other users need to read it, whatever our umask.
            let _ = folder.set_permissions(Permissions::from_mode(0o755));
            Ok::<_, io::Error>(folder)
        })?;
        // Each has its own /proc, whose device number is much cheaper to get than its namespace's.
        let namespace = fs::metadata("/proc").map_or(0, |proc| rustix::fs::minor(proc.dev()));
        Ok(Self { folder, namespace: i64::from(namespace) % (1 << (MARK_BITS - PID_BITS)) })
    }

    pub fn holder(&self, pid: Pid) -> Mark {
        self.namespace << PID_BITS | i64::from(pid.as_raw_pid())
    }

    pub fn add(&self, subject: Subject, mark: Mark) -> io::Result<()> {
        sys::lock_range(self.folder.as_fd(), subject.bytes(mark..mark + 1))
    }

    pub fn remove(&self, subject: Subject, mark: Mark) -> io::Result<()> {
        sys::unlock_range(self.folder.as_fd(), subject.bytes(mark..mark + 1))
    }

    /// Some mark of another holder among `marks`.
    pub fn find(&self, subject: Subject, marks: Range<Mark>) -> io::Result<Option<Mark>> {
        if marks.is_empty() {
            return Ok(None);
        }
        match sys::find_lock(self.folder.as_fd(), subject.bytes(marks))? {
            Some(lock) if lock.end - lock.start > 1 => {
                Err(io::Error::other("another program has locked it"))
            }
            lock => Ok(lock.map(|lock| lock.start - subject.0)),
        }
    }

    /// The marks of all other holders.
    pub fn list(&self, subject: Subject) -> io::Result<Vec<Mark>> {
        let (mut marks, mut unsearched) = (Vec::new(), Vec::new());
        unsearched.push(0..1 << MARK_BITS);
        while let Some(range) = unsearched.pop() {
            if let Some(mark) = self.find(subject, range.clone())? {
                marks.push(mark);
                unsearched.extend([range.start..mark, mark + 1..range.end]);
            }
        }
        Ok(marks)
    }

    /// Runs `work` while no other rankshim does. Fails with `Interrupted` after `patience`.
    pub fn exclusively<T>(
        &self,
        patience: Duration,
        work: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if self.folder.try_lock().is_err() {
            let lock =
                || rustix::fs::flock(&self.folder, rustix::fs::FlockOperation::LockExclusive);
            sys::interrupt_after(patience, lock)?;
        }
        let result = work();
        self.folder.unlock()?;
        result
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        // Closing is not enough while a watchdog has a copy of the descriptor.
        let _ = sys::unlock_range(self.folder.as_fd(), 0..i64::MAX);
    }
}
