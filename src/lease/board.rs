//! A machine-wide board of who holds what, made of kernel locks alone.
//!
//! Each mark is a shared lock on one byte of a *folder*: the high bits of the offset say what is
//! held and the low bits by whom. Anyone who can read the folder can add a mark and list the
//! others', a mark vanishes with its last holder, and there is no file to own, plant or clean up.

use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use xxhash_rust::xxh64::xxh64;

use crate::base::sys;

const MARK_BITS: u32 = 38;
const SUBJECT_BITS: u32 = 24;

/// Choosing takes microseconds, so whoever holds the board this long is stopped or no rankshim.
const PATIENCE: Duration = Duration::from_secs(2);

/// A holder, a place in a queue, or a time. The kernel would merge one holder's adjacent marks on
/// one subject, so none may be made.
pub type Mark = i64;

pub const ALL_MARKS: Range<Mark> = 0..1 << MARK_BITS;

/// The outermost scope. Each holder of GPUs is a scope too, for the runs inside it.
pub const MACHINE: Mark = 0;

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
}

impl Board {
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
        Ok(Self { folder })
    }

    pub fn open_or_create(path: &Path) -> io::Result<Self> {
        Self::open(path).or_else(|_| {
            fs::create_dir_all(path)?;
            let board = Self::open(path)?;
            // Other users need to read it, whatever our umask.
            let _ = board.folder.set_permissions(Permissions::from_mode(0o755));
            Ok(board)
        })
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

    pub fn has(&self, subject: Subject, mark: Mark) -> io::Result<bool> {
        Ok(self.find(subject, mark..mark + 1)?.is_some())
    }

    /// Some mark of another holder among `marks` that is `wanted`.
    pub fn find_where(
        &self,
        subject: Subject,
        marks: Range<Mark>,
        mut wanted: impl FnMut(Mark) -> io::Result<bool>,
    ) -> io::Result<Option<Mark>> {
        let mut unsearched = vec![marks];
        while let Some(range) = unsearched.pop() {
            let Some(mark) = self.find(subject, range.clone())? else { continue };
            if wanted(mark)? {
                return Ok(Some(mark));
            }
            unsearched.extend([range.start..mark, mark + 1..range.end]);
        }
        Ok(None)
    }

    /// The marks of all other holders.
    pub fn list(&self, subject: Subject) -> io::Result<Vec<Mark>> {
        let mut marks = Vec::new();
        self.find_where(subject, ALL_MARKS, |mark| {
            marks.push(mark);
            Ok(false)
        })?;
        Ok(marks)
    }

    /// Runs `work` while no other rankshim does, or after `PATIENCE` regardless. So this may keep
    /// things fair and even, but nothing may rely on it to be safe.
    pub fn in_turn<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if self.folder.try_lock().is_err() {
            let lock =
                || rustix::fs::flock(&self.folder, rustix::fs::FlockOperation::LockExclusive);
            let _ = sys::interrupt_after(PATIENCE, lock);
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
