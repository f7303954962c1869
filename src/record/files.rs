//! A run's record on disk, and the name of its log. Trouble here costs one warning and never the verdict.
//!
//! The record is overwritten in place and the log is unlinked and created, because ext4 flushes a
//! file that is truncated or renamed over, at a third of rankshim's whole cost.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::log::{self, Log};
use super::{Folder, file_stem};
use crate::base::console;
use crate::record::{self, Record, Verdict};

const LOG: &str = ".log";
const FAILED_LOG: &str = ".failed.log";

pub struct Files {
    folder: Folder,
    stem: String,
    /// Locked, which tells another run of this name to use other files.
    record: Option<File>,
    record_length: usize,
    has_warned: Cell<bool>,
}

/// Whose files are wanted, and where.
pub struct Claim<'a> {
    pub folder: Folder,
    pub name: &'a OsStr,
    /// Set if rankshim is one rank of several, each of which has files of its own.
    pub rank: Option<usize>,
}

impl Claim<'_> {
    fn stem(&self) -> String {
        let stem = file_stem(self.name);
        self.rank.map_or_else(|| stem.clone(), |rank| format!("{stem}.rank{rank}"))
    }

    /// Where the log goes if no other run of the name is under way.
    pub fn log_path(&self) -> PathBuf {
        self.folder.path.join(self.stem() + LOG)
    }
}

impl Files {
    /// Takes over from the last run of this name, or steps aside for one that is still going.
    pub fn claim(claim: Claim) -> Self {
        let (stem, folder) = (claim.stem(), claim.folder);
        let mut files = Self {
            folder,
            stem: stem.clone(),
            record: None,
            record_length: 0,
            has_warned: Cell::new(false),
        };
        for copy in 2.. {
            match files.open_record() {
                Ok(Some(last_failed)) => files.retire_log(last_failed),
                Ok(None) => {
                    files.stem = format!("{stem}~{copy}");
                    continue;
                }
                Err(cause) => files.warn(record::SUFFIX, &cause),
            }
            break;
        }
        files
    }

    /// Whether the run before failed, or `None` if it has not ended.
    fn open_record(&mut self) -> io::Result<Option<bool>> {
        #[derive(Deserialize)]
        struct Earlier {
            verdict: Verdict,
        }

        let path = self.path(record::SUFFIX);
        // Never write through a link, or into a copy that someone archived with `cp -l`.
        let open = || {
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .custom_flags(flags)
                .open(&path)?;
            let found = file.metadata()?;
            let is_plain = found.is_file() && found.nlink() <= 1 && found.len() <= 8 << 20;
            if is_plain {
                Ok((file, found.len() as usize))
            } else {
                Err(io::Error::other("not a plain file"))
            }
        };
        let (file, length) = open().or_else(|_| {
            self.folder.create()?;
            // Another run may have just made the folder, and its record.
            open().or_else(|cause| fs::remove_file(&path).map_err(|_| cause).and_then(|()| open()))
        })?;
        // A file system without locks is no reason to go without a log.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Ok(None);
        }
        let mut earlier = vec![0; length];
        let _ = file.read_exact_at(&mut earlier, 0);
        (self.record, self.record_length) = (Some(file), length);
        Ok(Some(serde_json::from_slice::<Earlier>(&earlier).is_ok_and(|e| e.verdict.is_failure())))
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.folder.path.join(format!("{}{suffix}", self.stem))
    }

    fn warn(&self, suffix: &str, cause: &io::Error) {
        if !self.has_warned.replace(true) {
            console::warn(format_args!("cannot write {}: {cause}", self.path(suffix).display()));
        }
    }

    /// Clears the log's name, and keeps what it held if that was a failure.
    pub fn retire_log(&mut self, failed: bool) {
        let path = self.path(LOG);
        if failed && path.is_file() {
            let _ = fs::remove_file(self.path(FAILED_LOG));
            let _ = fs::rename(&path, self.path(FAILED_LOG));
        } else {
            let _ = fs::remove_file(path);
        }
    }

    pub fn start_log(&self, heading: &str) -> Log {
        let started = Log::start(&self.log_path(), heading);
        started.inspect_err(|cause| self.warn(LOG, cause)).unwrap_or_default()
    }

    pub fn log_path(&self) -> PathBuf {
        self.path(LOG)
    }

    /// A folder with room for as much output as the log takes.
    pub fn spill_folder(&self) -> Option<&Path> {
        self.record.as_ref().map(|_| &*self.folder.path)
    }

    pub fn write_record(&mut self, record: &Record) {
        let Some(file) = &self.record else { return };
        let mut text = serde_json::to_vec(record).expect("a record is plain data");
        // Padding over the old text makes this one write, after which the file is always valid.
        text.resize(text.len().max(self.record_length.saturating_sub(1)), b' ');
        text.push(b'\n');
        self.record_length = text.len();
        if let Err(cause) = file.write_all_at(&text, 0) {
            // Better no record than an earlier pass.
            let _ = fs::remove_file(self.path(record::SUFFIX));
            self.record = None;
            self.warn(record::SUFFIX, &cause);
        }
    }

    /// Takes a new record if the test, or anyone, deleted ours while it ran.
    pub fn restore_record(&mut self) {
        if self.record.take_if(|file| log::is_deleted(file)).is_some()
            && let Err(cause) = self.open_record()
        {
            self.warn(record::SUFFIX, &cause);
        }
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        // A watchdog that stays for kept children shares the lock.
        let _ = self.record.as_ref().map(File::unlock);
    }
}
