//! Finding and reading the records under a folder, at any depth and through no link.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Dir, FileType, Mode, OFlags, StatVfsMountFlags, openat};
use rustix::io::Errno;

use super::entry::{Place, ReportEntry};
use crate::base::console;
use crate::base::error::{Error, Result};
use crate::record::{self, Folder, Moment, Record, Verdict};

/// Nearly every record fits, and then takes a single read.
const FIRST_READ: usize = 64 << 10;
const UNFOLLOWED: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

struct Search<'a> {
    root: &'a Path,
    left_out: Option<PathBuf>,
    found: Vec<ReportEntry>,
    buffer: Vec<u8>,
}

/// `left_out` is a folder below `root` that is not to be entered.
pub fn records_under(root: &Path, left_out: Option<PathBuf>) -> Result<Vec<ReportEntry>> {
    let mut search = Search { root, left_out, found: Vec::new(), buffer: vec![0; FIRST_READ] };
    // The user named this folder, so it may be a link.
    let opened = rustix::fs::open(root, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let listed = opened.and_then(|folder| search.list(folder, root));
    listed.map_err(|cause| Error::io("read the folder", root, cause.into()))?;
    if root.ends_with(record::DEFAULT_FOLDER) {
        search.enter_spares_of(root);
    }
    Ok(search.found)
}

impl Search<'_> {
    fn list(&mut self, folder: OwnedFd, path: &Path) -> rustix::io::Result<()> {
        let mut folder = Dir::new(folder)?;
        let mut stems = Vec::new();
        while let Some(item) = folder.read().transpose()? {
            let name = item.file_name().to_bytes();
            stems.extend(name.strip_suffix(record::SUFFIX.as_bytes()).map(Vec::from));
            let may_be_folder = matches!(item.file_type(), FileType::Directory | FileType::Unknown);
            if may_be_folder && name != b"." && name != b".." {
                let name = OsStr::from_bytes(name);
                self.enter(folder.fd()?, name.as_ref(), &path.join(name));
            }
        }
        // Records then lie in memory much as they are listed. In a folder's own order, each pass
        // over a great many would miss the processor's caches.
        stems.sort_unstable();
        self.found.reserve(stems.len());
        let place = Place::new(path, self.root);
        for stem in &stems {
            let name = [stem, record::SUFFIX.as_bytes()].concat();
            let (name, stem) = (OsStr::from_bytes(&name), String::from_utf8_lossy(stem));
            let record = self.read(folder.fd()?, name, path);
            let record = record.unwrap_or_else(|cause| damaged(&path.join(name), &stem, &cause));
            self.found.push(ReportEntry::new(record, place.clone(), stem.into()));
        }
        if !stems.is_empty() && is_out_of_inodes(folder.fd()?) {
            let cause = "its disk has no room for another file, so records may be missing";
            self.add_damaged_folder(path, &Error::in_file(path, cause));
        }
        Ok(())
    }

    fn add_damaged_folder(&mut self, path: &Path, cause: &Error) {
        let record = damaged(path, &path.to_string_lossy(), cause);
        self.found.push(ReportEntry::new(record, Place::new(path, self.root), String::new()));
    }

    fn enter(&mut self, parent: BorrowedFd, name: &Path, path: &Path) {
        if self.left_out.as_deref() == Some(path) {
            return;
        }
        let opened = openat(parent, name, OFlags::DIRECTORY | UNFOLLOWED, Mode::empty());
        let cause = match opened.and_then(|folder| self.list(folder, path)) {
            Ok(()) | Err(Errno::NOTDIR | Errno::LOOP | Errno::NOENT) => return,
            Err(cause) => Error::io("read the folder", path, cause.into()),
        };
        // Only a log folder is sure to hide results; `lost+found` must not fail every report.
        let name = path.file_name().unwrap_or_default();
        if name == record::DEFAULT_FOLDER || Folder::is_name_of_spare(name) {
            self.add_damaged_folder(path, &cause);
        } else {
            console::warn(cause);
        }
    }

    /// Users who cannot write to the default folder have their own beside it.
    fn enter_spares_of(&mut self, default: &Path) {
        let neighbours = fs::read_dir(default.with_file_name(".")).into_iter().flatten().flatten();
        for name in neighbours.map(|neighbour| neighbour.file_name()) {
            if Folder::is_name_of_spare(&name) {
                let path = default.with_file_name(name);
                self.enter(CWD, &path, &path);
            }
        }
    }

    fn read(&mut self, folder: BorrowedFd, name: &OsStr, folder_path: &Path) -> Result<Record> {
        let path = || folder_path.join(name);
        let fault = |cause: &str| Err(Error::in_file(&path(), cause));
        let file = match openat(folder, name, UNFOLLOWED, Mode::empty()) {
            Err(Errno::LOOP) => return fault("it is a link, which a report does not follow"),
            opened => opened.map_err(|cause| Error::io("read", path(), cause.into()))?,
        };
        let text = self.read_all(file.into()).map_err(|cause| Error::io("read", path(), cause))?;
        if text.is_empty() {
            return fault("it is empty: the disk was full, or the run was killed as it began");
        }
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        match serde_json::from_slice::<Record>(text) {
            Ok(record) if record.version > record::VERSION => {
                fault(&format!("version {} needs a newer rankshim", record.version))
            }
            parsed => parsed.map_err(|cause| Error::json(&path(), &cause)),
        }
    }

    fn read_all(&mut self, mut file: File) -> io::Result<&[u8]> {
        self.buffer.truncate(FIRST_READ);
        let length = file.read(&mut self.buffer)?;
        if length < FIRST_READ {
            return Ok(&self.buffer[..length]);
        }
        file.take(record::LARGEST).read_to_end(&mut self.buffer)?;
        if self.buffer.len() as u64 > record::LARGEST {
            let limit = record::LARGEST >> 20;
            return Err(io::Error::other(format!("over the limit of {limit} MiB")));
        }
        Ok(&self.buffer)
    }
}

/// Then a test cannot leave even an empty record.
fn is_out_of_inodes(folder: BorrowedFd) -> bool {
    rustix::fs::fstatvfs(folder).is_ok_and(|disk| {
        disk.f_files > 0 && disk.f_ffree == 0 && !disk.f_flag.contains(StatVfsMountFlags::RDONLY)
    })
}

fn damaged(path: &Path, name: &str, cause: &Error) -> Record {
    let modified = path.symlink_metadata().and_then(|file| file.modified());
    Record {
        reason: Some(cause.to_string()),
        started: modified.ok().map(Moment),
        ..Record::new(name.into(), Verdict::Damaged)
    }
}
