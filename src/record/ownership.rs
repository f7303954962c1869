//! Telling our logs from the user's files, which we must never remove or overwrite.
//!
//! The record names a test's logs and holds a seal of each: its length and a hash of its start.
//! That depends on content alone, so it holds in a copied folder. A log with no seal, as a killed
//! run leaves, is known by its heading.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::fstat;
use rustix::stdio::{stderr, stdout};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use super::{Folder, open_unfollowed};
use crate::base::env::Env;
use crate::base::text;

const HASHED_BYTES: usize = 4096;
const HEADING_MARK: &[u8] = b"# ";
pub(super) const RANK_HEADING: &str = "# rankshim: launch ";
/// The sticky bit, which means nothing else on a file. It marks a log to which we added the output
/// of processes that outlived their test or rank, perhaps after it was sealed.
const OUTGREW_SEAL: u32 = libc::S_ISVTX;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OwnLogs {
    pub last: Option<OwnLog>,
    pub failed: Option<OwnLog>,
    /// In place of `last`: the log of the run that this case was one of, which is not its to remove.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<OwnLog>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<OwnLog>,
    /// Set while ranks write logs that are not listed yet: the word in their headings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OwnLog {
    /// In the record's folder.
    file: String,
    seal: Option<Seal>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Seal {
    length: u64,
    hash: u32,
}

impl OwnLog {
    pub fn unsealed(file: String) -> Self {
        Self { file, seal: None }
    }

    /// Seals a log that is complete. `None` if it is no log after all.
    pub(super) fn sealed(folder: &Folder, file: String) -> Option<Self> {
        let start = Start::read(&folder.path.join(&file))?;
        let is_log = start.bytes.starts_with(HEADING_MARK) || start.is_unwritten();
        is_log.then(|| Self { file, seal: start.seal() })
    }

    /// Seals a file that no record lists, if it has a log's heading.
    pub(super) fn adopted(folder: &Folder, file: String, program: Option<&str>) -> Option<Self> {
        let start = Start::read(&folder.path.join(&file))?;
        start.has_heading(program).then(|| Self { file, seal: start.seal() })
    }

    /// `None` if a record that someone edited points out of its folder, or at no log.
    pub fn file_name(&self) -> Option<&str> {
        (self.file.ends_with(".log") && !self.file.contains('/')).then_some(&self.file)
    }

    /// Its path, if the file there is still the one that we wrote. `program` is the command's
    /// first word, where that is known.
    pub(super) fn find(&self, folder: &Folder, program: Option<&str>) -> Option<PathBuf> {
        let path = folder.path.join(self.file_name()?);
        let start = Start::read(&path)?;
        let is_ours = match self.seal {
            Some(seal) if start.seal() == Some(seal) => true,
            Some(_) => start.outgrew_seal() && (start.has_heading(program) || start.is_of_rank()),
            None => start.has_heading(program) || start.is_unwritten(),
        };
        is_ours.then_some(path)
    }
}

pub fn mark_as_outgrowing_seal(log: &File) -> io::Result<()> {
    log.set_permissions(Permissions::from_mode(log.metadata()?.mode() | OUTGREW_SEAL))
}

/// The start of a file that may be a log.
struct Start {
    file: File,
    bytes: Vec<u8>,
}

impl Start {
    fn read(path: &Path) -> Option<Self> {
        let file = open_unfollowed(path, false).ok()?;
        let mut buffer = [0; HASHED_BYTES];
        // This fails on a folder or a FIFO.
        let length = file.read_at(&mut buffer, 0).ok()?;
        Some(Self { file, bytes: buffer[..length].into() })
    }

    fn seal(&self) -> Option<Seal> {
        let length = match self.bytes.len() {
            HASHED_BYTES => self.file.metadata().ok()?.len(),
            all => all as u64,
        };
        Some(Seal { length, hash: xxh64(&self.bytes, 0) as u32 })
    }

    /// A run that is killed as it creates its log leaves it empty. So does `rankshim … > NAME.log`,
    /// but that file is the user's.
    fn is_unwritten(&self) -> bool {
        let inode = |fd| fstat(fd).ok().map(|file| (file.st_dev, file.st_ino));
        self.bytes.is_empty()
            && ![stdout(), stderr()].map(inode).contains(&inode(self.file.as_fd()))
    }

    fn is_of_rank(&self) -> bool {
        self.bytes.starts_with(RANK_HEADING.as_bytes())
    }

    fn outgrew_seal(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.mode() & OUTGREW_SEAL != 0)
    }

    /// Whether the first line is `# COMMAND`, of `program` or else of any program.
    fn has_heading(&self, program: Option<&str>) -> bool {
        let Some(line) = self.bytes.strip_prefix(HEADING_MARK) else { return false };
        let first_word = |line: &str| line.split([' ', '\n']).next().map(String::from);
        let found = first_word(&String::from_utf8_lossy(line)).unwrap_or_default();
        match program {
            Some(program) => first_word(&text::shell_word(program.as_ref())) == Some(found),
            None => Env::default().find_program(found).is_some(),
        }
    }
}

/// The names that one log may have: `STEM.log`, and where that is the user's, `STEM.rankshim.log`,
/// `STEM.rankshim2.log` and so on.
#[derive(Clone, Default)]
pub struct LogNames {
    pub folder: Folder,
    pub stem: String,
}

impl LogNames {
    pub fn plain(&self) -> String {
        format!("{}.log", self.stem)
    }

    pub fn first_free(&self) -> String {
        let plain = self.plain();
        if self.folder.has(&plain) { self.first_free_spare() } else { plain }
    }

    /// A log under a spare name is ours even if no record says so any longer, and makes way.
    pub fn first_free_spare(&self) -> String {
        let spare = |number: u64| match number {
            1 => format!("{}.rankshim.log", self.stem),
            _ => format!("{}.rankshim{number}.log", self.stem),
        };
        let makes_way = |name: &String| {
            let stray = OwnLog::unsealed(name.clone()).find(&self.folder, None);
            stray.is_some_and(|path| fs::remove_file(path).is_ok())
        };
        let free = (1..).map(spare).find(|name| !self.folder.has(name) || makes_way(name));
        free.expect("a folder has only so many files")
    }
}
