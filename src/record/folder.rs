//! The folder that logs and records go to.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const DEFAULT_NAME: &str = "rankshim-logs";

#[derive(Clone, Default)]
pub struct Folder {
    pub path: PathBuf,
    /// The user did not ask for it, so it must not show in `git status`.
    is_default: bool,
}

impl Folder {
    pub fn chosen(path: PathBuf) -> Self {
        Self { path, is_default: false }
    }

    pub fn default_under(root: &Path) -> Self {
        Self { path: root.join(DEFAULT_NAME), is_default: true }
    }

    /// Creates it if it is missing. A folder that was there already gets no `.gitignore`.
    pub(super) fn create(&self) -> io::Result<()> {
        if self.is_default && fs::create_dir(&self.path).is_ok() {
            let gitignore = File::create_new(self.path.join(".gitignore"));
            let _ = gitignore.and_then(|mut file| file.write_all(b"# Created by rankshim.\n*\n"));
            return Ok(());
        }
        fs::create_dir_all(&self.path)
    }
}
