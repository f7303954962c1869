//! The file that holds a record. Its lock tells another run of the test to use other files.
//!
//! It is overwritten in place, because ext4 flushes a file that is truncated or renamed over, at a
//! third of rankshim's whole cost.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use super::claim::Identity;
use super::{Folder, LARGEST, Record, SUFFIX, open_unfollowed};

pub struct RecordFile {
    file: File,
    pub path: PathBuf,
    length: usize,
}

/// What the last run left in the file.
pub enum Earlier {
    Nothing,
    Damaged,
    Record(Box<Record>),
}

pub enum Refusal {
    /// Another run of the test has it.
    Busy,
    /// It is the user's or another test's, or we may not replace it.
    NotOurs,
    Failed(io::Error),
}

impl RecordFile {
    pub fn take(folder: &Folder, stem: &str, test: &Identity) -> Result<(Self, Earlier), Refusal> {
        let name = format!("{stem}{SUFFIX}");
        let path = folder.path.join(&name);
        let (file, is_writable) = match open_unfollowed(&path, true) {
            Ok(file) => (file, true),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Ok((Self::create(folder, &name)?, Earlier::Nothing));
            }
            Err(cause) if !folder.has(&name) => return Err(Refusal::Failed(cause)),
            Err(_) => (open_unfollowed(&path, false).map_err(|_| Refusal::NotOurs)?, false),
        };
        // Many commands may share the stem. Were each to lock the file to see whose it is, its
        // owner would take that for another run of itself.
        if test.variant.is_some() {
            read_earlier(&file, test)?;
        }
        // NFS gives no exclusive lock on a file that is open only for reading.
        busy_if_held(if is_writable { file.try_lock() } else { file.try_lock_shared() })?;
        let (earlier, found) = read_earlier(&file, test)?;
        if is_writable && found.nlink() == 1 {
            return Ok((Self { file, path, length: found.len() as usize }, earlier));
        }
        // Another user's run wrote it, or someone archived it with `cp -l`.
        fs::remove_file(&path).map_err(|_| Refusal::NotOurs)?;
        Ok((Self::create(folder, &name)?, earlier))
    }

    fn create(folder: &Folder, name: &str) -> Result<Self, Refusal> {
        let file = folder.create_file(name).map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => Refusal::Busy,
            _ => Refusal::Failed(cause),
        })?;
        busy_if_held(file.try_lock())?;
        // Another run may have come and gone before we had the lock.
        match file.metadata() {
            Ok(found) if found.len() > 0 => Err(Refusal::Busy),
            _ => Ok(Self { file, path: folder.path.join(name), length: 0 }),
        }
    }

    /// If this fails the file is left empty, which a report counts as a failure.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        let mut text = serde_json::to_vec(record).expect("a record is plain data");
        // Padding over the old text makes this one write, after which the file is always valid.
        text.resize(text.len().max(self.length.saturating_sub(1)), b' ');
        text.push(b'\n');
        self.length = text.len();
        self.file.write_all_at(&text, 0).inspect_err(|_| {
            self.length = 0;
            if self.file.set_len(0).is_err() {
                let _ = fs::remove_file(&self.path).and_then(|()| File::create_new(&self.path));
            }
        })
    }

    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }
}

impl Drop for RecordFile {
    fn drop(&mut self) {
        // A watchdog that stays for kept children shares the lock, so closing is not enough.
        let _ = self.file.unlock();
    }
}

/// A file system without locks is no reason to go without a record.
fn busy_if_held(lock: Result<(), TryLockError>) -> Result<(), Refusal> {
    match lock {
        Err(TryLockError::WouldBlock) => Err(Refusal::Busy),
        _ => Ok(()),
    }
}

fn read_earlier(file: &File, test: &Identity) -> Result<(Earlier, fs::Metadata), Refusal> {
    let found = file.metadata().map_err(Refusal::Failed)?;
    if found.nlink() == 0 {
        return Err(Refusal::Busy);
    }
    if !found.is_file() || found.len() > LARGEST {
        return Err(Refusal::NotOurs);
    }
    let mut text = vec![0; found.len() as usize];
    file.read_exact_at(&mut text, 0).map_err(|_| Refusal::NotOurs)?;
    match serde_json::from_slice::<Box<Record>>(&text) {
        Ok(record) if test.owns(&record) => Ok((Earlier::Record(record), found)),
        Err(_) if is_remains_of_record(&text) => Ok((Earlier::Damaged, found)),
        _ => Err(Refusal::NotOurs),
    }
}

/// A full disk leaves the start of a record, or nothing, and a power cut may leave zeros.
fn is_remains_of_record(text: &[u8]) -> bool {
    let opening = br#"{"version":"#;
    let text = text.trim_ascii_end();
    text.starts_with(opening) || opening.starts_with(text) || text.iter().all(|byte| *byte == 0)
}
