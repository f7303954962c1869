//! The log of one attempt, which the watchdog writes.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Log {
    file: Option<File>,
    path: PathBuf,
    is_mid_line: bool,
    has_failed: bool,
    trouble: Option<io::Error>,
}

fn create(path: &Path) -> io::Result<File> {
    let create = || File::options().read(true).write(true).create_new(true).open(path);
    create().or_else(|_| fs::create_dir_all(path.with_file_name("")).and_then(|()| create()))
}

impl Log {
    pub fn start(path: &Path, heading: &str) -> io::Result<Self> {
        let mut file = create(path)?;
        file.write_all(heading.as_bytes())?;
        Ok(Self { file: Some(file), path: path.into(), ..Self::default() })
    }

    /// Lets `write` put up to `_length` bytes straight into the file, if it takes that many.
    pub fn directly(
        &mut self,
        _length: usize,
        write: impl FnOnce(BorrowedFd) -> usize,
    ) -> Option<usize> {
        self.open_file().map(|file| write(file.as_fd()))
    }

    /// The file, while it still takes output.
    fn open_file(&self) -> Option<&File> {
        self.file.as_ref().filter(|_| !self.has_failed)
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.is_mid_line = bytes.last().map_or(self.is_mid_line, |last| *last != b'\n');
        if let Some(Err(cause)) = self.open_file().map(|mut file| file.write_all(bytes)) {
            (self.has_failed, self.trouble) = (true, Some(cause));
        }
    }

    pub fn write_line(&mut self, line: impl std::fmt::Display) {
        let break_first = if self.is_mid_line { "\n" } else { "" };
        self.write(format!("{break_first}{line}\n").as_bytes());
    }

    /// Brings the log to its final form, and says where it is. Kept children may still add to it.
    pub fn settle(&mut self) -> Option<PathBuf> {
        self.restore();
        self.file.as_ref().map(|_| self.path.clone())
    }

    /// Puts the log back if the test, or anyone, deleted it while it ran.
    fn restore(&mut self) {
        if let Some(mut deleted) = self.file.take_if(|file| is_deleted(file)) {
            let restored = create(&self.path).and_then(|mut file| {
                deleted.rewind().and_then(|()| io::copy(&mut deleted, &mut file)).map(|_| file)
            });
            self.file = restored.map_err(|cause| self.trouble = Some(cause)).ok();
        }
    }

    pub fn take_trouble(&mut self) -> Option<io::Error> {
        self.trouble.take()
    }
}

pub fn is_deleted(file: &File) -> bool {
    file.metadata().is_ok_and(|file| file.nlink() == 0)
}
