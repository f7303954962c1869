//! The roster's folder, from the watchdog's side and from a watcher's.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use tempfile::TempDir;

use super::lines::append;
use super::notes::{Life, Note, Place};
use super::requests::{self, Request, Requests};
use crate::base::sort;

const NOTES: &str = "notes";
/// An empty file that says a rank has ended, so that another's watcher need not read every note.
const ENDED: &str = "ended";

/// The folder of one launch, which only this user can enter. It is removed when dropped.
pub struct Roster {
    folder: TempDir,
    has_keepers: bool,
    next_beat: Cell<Instant>,
}

impl Roster {
    pub fn create_in(parent: &Path, has_keepers: bool) -> io::Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let mut builder = tempfile::Builder::new();
        builder.prefix(".rankshim-ranks.").permissions(private);
        let folder = builder.tempdir_in(std::path::absolute(parent)?)?;
        if has_keepers {
            File::create_new(folder.path().join(requests::FILE))?;
        }
        Ok(Self { folder, has_keepers, next_beat: Cell::new(Instant::now()) })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn has_keepers(&self) -> bool {
        self.has_keepers
    }

    /// Returns the request's number.
    pub(super) fn ask(&self, request: &Request) -> io::Result<usize> {
        let number = Requests::read(self.path())?.all.len();
        append(self.open_requests()?, request)?;
        Ok(number)
    }

    /// Shows the keepers that the watchdog still lives. Says when to call again at the latest.
    pub fn beat(&self) -> Instant {
        if Instant::now() >= self.next_beat.get() {
            let _ = self.open_requests().and_then(|file| file.set_modified(SystemTime::now()));
            self.next_beat.set(Instant::now() + requests::HEARTBEAT);
        }
        self.next_beat.get()
    }

    fn open_requests(&self) -> io::Result<File> {
        File::options().append(true).open(self.path().join(requests::FILE))
    }

    pub fn files(&self, kind: &str) -> impl Iterator<Item = PathBuf> {
        files_in(self.path(), kind)
    }

    /// The ranks that have ended, the first to do so first.
    pub fn ended_ranks(&self) -> Vec<usize> {
        let ending = |life: Life| Some((life.end?.at, life.place.rank?));
        let ended: BTreeSet<_> = self.lives().into_iter().filter_map(ending).collect();
        ended.into_iter().map(|(_, rank)| rank).collect()
    }

    /// The ranks that have started, in order.
    pub fn lives(&self) -> Vec<Life> {
        let mut lives: Vec<_> = files_in(self.path(), NOTES).filter_map(Life::read).collect();
        sort::by_key(&mut lives, |life| life.place.rank);
        lives
    }
}

/// One watcher's files in the roster.
pub struct Entry {
    folder: PathBuf,
    stem: String,
    pub place: Place,
}

impl Entry {
    /// Fails if this host does not share the folder.
    pub fn begin(folder: &Path, place: &Place) -> io::Result<Self> {
        let rank = place.rank.map(|rank| rank.to_string()).unwrap_or_default();
        let stem = format!("{rank}.{}.{}", place.host.replace('/', "_"), std::process::id());
        let entry = Self { folder: folder.into(), stem, place: place.clone() };
        append(File::create_new(entry.path(NOTES))?, &Note::Started(place.clone()))?;
        Ok(entry)
    }

    /// Where this watcher keeps a file of some `kind`.
    pub fn path(&self, kind: &str) -> PathBuf {
        self.folder.join(format!("{}.{kind}", self.stem))
    }

    /// The file is closed each time, since only that makes NFS show the note to other hosts.
    pub fn add(&self, note: &Note) {
        let file = File::options().append(true).open(self.path(NOTES));
        if file.and_then(|file| append(file, note)).is_err() {
            // Better never to be heard from than to seem killed.
            let _ = fs::remove_file(self.path(NOTES));
        }
    }

    pub fn job_size(&self) -> Option<usize> {
        self.place.size
    }

    pub fn requests(&self) -> io::Result<Requests> {
        Requests::read(&self.folder)
    }

    pub fn mark_as_ended(&self) {
        let _ = File::create_new(self.path(ENDED));
    }

    /// Whether all that have started, and at least `size` ranks, are marked as ended.
    pub fn have_all_ended(&self, size: usize) -> bool {
        let count = |kind| files_in(&self.folder, kind).count();
        count(ENDED) >= size && count(ENDED) >= count(NOTES)
    }
}

fn files_in(folder: &Path, kind: &str) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(move |path| path.extension().is_some_and(|extension| extension == kind))
}
