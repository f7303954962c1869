//! The log of one attempt, which the watchdog writes.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

#[derive(Default)]
pub struct Log {
    file: Option<File>,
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
        Ok(Self { file: Some(file), ..Self::default() })
    }

    pub fn exists(&self) -> bool {
        self.file.is_some()
    }

    /// The file, while it still takes output.
    pub fn open_file(&self) -> Option<&File> {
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

    /// Puts the log back if the test, or anyone, deleted it while it ran.
    pub fn restore(&mut self, path: &Path) {
        if let Some(mut deleted) = self.file.take_if(|file| is_deleted(file)) {
            let restored = create(path).and_then(|mut file| {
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
