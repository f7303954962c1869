//! The folder that logs and records go to.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub const DEFAULT_NAME: &str = "rankshim-logs";

#[derive(Clone, Default)]
pub struct Folder {
    pub path: PathBuf,
    /// The user did not ask for it, so it must not show in `git status`, and no test writes to it.
    pub(super) is_default: bool,
}

impl Folder {
    pub fn chosen(path: PathBuf) -> Self {
        Self { path, is_default: false }
    }

    pub fn default_under(root: &Path) -> Self {
        Self { path: root.join(DEFAULT_NAME), is_default: true }
    }

    /// For a user who cannot write to the default folder, as when another user created it.
    pub(super) fn spare(&self) -> Option<Self> {
        let name = format!("{DEFAULT_NAME}-{}", rustix::process::geteuid().as_raw());
        self.is_default.then(|| Self { path: self.path.with_file_name(name), is_default: true })
    }

    pub fn is_name_of_spare(name: &OsStr) -> bool {
        let user =
            name.to_str().and_then(|name| name.strip_prefix(DEFAULT_NAME)?.strip_prefix('-'));
        user.is_some_and(|user| user.parse::<u32>().is_ok())
    }

    /// Creates a file that does not exist yet, and the folder too if that is missing.
    pub(super) fn create_file(&self, name: &str) -> io::Result<File> {
        let path = self.path.join(name);
        match File::create_new(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                self.create()?;
                File::create_new(&path)
            }
            created => created,
        }
    }

    /// A folder that was there already gets no `.gitignore`.
    fn create(&self) -> io::Result<()> {
        if self.is_default && fs::create_dir(&self.path).is_ok() {
            let gitignore = File::create_new(self.path.join(".gitignore"));
            let _ = gitignore.and_then(|mut file| file.write_all(b"# Created by rankshim.\n*\n"));
            return Ok(());
        }
        // To callers, "already exists" means that the file's name is taken.
        fs::create_dir_all(&self.path).map_err(io::Error::other)
    }

    /// Even a link that leads nowhere counts.
    pub(super) fn has(&self, name: &str) -> bool {
        self.path.join(name).symlink_metadata().is_ok()
    }
}

/// Opens a file of a log folder, where anyone may have put a link or a FIFO in its place.
pub fn open_unfollowed(path: &Path, writable: bool) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    File::options().read(true).write(writable).custom_flags(flags).open(path)
}
