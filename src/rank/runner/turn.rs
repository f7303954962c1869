//! The turn to take a stack, which one rank of a job has at a time.
//!
//! A rank that ends meanwhile waits for its turn too, or the launcher would end the job before the
//! first crash has its stack. And a job whose ranks all crash starts one debugger, not hundreds.

use std::fs::{File, TryLockError};
use std::path::Path;

/// A lock on a file in the roster, shared by a runner and its tracer, and freed when both are gone.
pub struct Turn(Option<File>);

impl Turn {
    pub fn open(roster: &Path) -> Self {
        Self(File::options().append(true).create(true).open(roster.join("turn")).ok())
    }

    /// Where there is no such file or no locking, every rank has its turn at once.
    pub fn try_to_take(&self) -> bool {
        !matches!(self.0.as_ref().map(File::try_lock), Some(Err(TryLockError::WouldBlock)))
    }

    pub fn give_back(&self) {
        let _ = self.0.as_ref().map(File::unlock);
    }
}
