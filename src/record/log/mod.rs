//! The log of one attempt, which the watchdog writes, or that of one rank.

mod limit;
mod written;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use super::open_unfollowed;
use super::ownership::{self, LogNames};
use limit::Limit;
use written::{State, Written};

#[derive(Default)]
pub struct Log {
    file: Option<Written>,
    /// The heading of a log whose file is to be created once there is more to write.
    deferred: Option<String>,
    names: LogNames,
    name: String,
    limit: Option<Limit>,
    stage: Stage,
    /// A file that was the log until the test appended to it, and how much of its start is ours.
    ceded: Option<(File, u64)>,
    has_failed: bool,
    trouble: Option<io::Error>,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Running,
    Settled,
    /// Kept children have written since.
    Outgrown,
}

impl Log {
    pub(super) fn start(
        names: LogNames,
        mut name: String,
        heading: &str,
        max_size: Option<u64>,
    ) -> io::Result<Self> {
        let file = create(&names, &mut name)?;
        let limit = max_size.map(Limit::new);
        let mut log = Self { file: Some(file), names, name, limit, ..Self::default() };
        log.append(heading.as_bytes()).inspect_err(|_| drop(fs::remove_file(log.path())))?;
        Ok(log)
    }

    pub(super) fn deferred(
        names: LogNames,
        name: String,
        heading: String,
        max_size: Option<u64>,
    ) -> Self {
        let limit = max_size.map(Limit::new);
        Self { deferred: Some(heading), names, name, limit, ..Self::default() }
    }

    /// Creates the file, if that has been put off.
    pub fn insist(&mut self) {
        let Some(heading) = self.deferred.take() else { return };
        let created = create(&self.names, &mut self.name).map(|file| self.file = Some(file));
        if let Err(cause) = created.and_then(|()| self.append(heading.as_bytes())) {
            self.fail(cause);
        }
    }

    /// Goes on with the log of an earlier launch.
    pub(super) fn resume(
        names: LogNames,
        name: String,
        heading: &str,
        max_size: Option<u64>,
    ) -> io::Result<Self> {
        let file = Written::resume(open_unfollowed(&names.folder.path.join(&name), true)?)?;
        let limit = max_size.map(Limit::new);
        let mut log = Self { file: Some(file), names, name, limit, ..Self::default() };
        log.append(format!("\n{heading}").as_bytes()).map(|()| log)
    }

    fn path(&self) -> PathBuf {
        self.names.folder.path.join(&self.name)
    }

    pub fn write(&mut self, bytes: &[u8]) {
        if !bytes.is_empty()
            && self.prepare_to_write()
            && let Err(cause) = self.append(bytes)
        {
            self.fail(cause);
        }
    }

    pub fn write_line(&mut self, line: impl std::fmt::Display) {
        let break_first =
            if self.file.as_ref().is_some_and(Written::is_mid_line) { "\n" } else { "" };
        self.write(format!("{break_first}{line}\n").as_bytes());
    }

    /// Lets `write` put up to `length` bytes straight into the file, if it has room for that many.
    pub fn directly(
        &mut self,
        length: usize,
        write: impl FnOnce(BorrowedFd) -> usize,
    ) -> Option<usize> {
        if !self.prepare_to_write() {
            return None;
        }
        let file = self.file.as_mut()?;
        let has_room = self.limit.as_ref().is_none_or(|limit| limit.has_room(file, length));
        has_room.then(|| file.append_directly(write))
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        match (&mut self.file, &mut self.limit) {
            (Some(file), Some(limit)) => limit.append(file, bytes),
            (Some(file), None) => file.append(bytes),
            (None, _) => Ok(()),
        }
    }

    /// Returns whether the log still takes output.
    fn prepare_to_write(&mut self) -> bool {
        self.insist();
        let Some(file) = self.file.as_ref().filter(|_| !self.has_failed) else { return false };
        match self.stage {
            // In a folder that the user chose, the test may write a file of our log's name.
            Stage::Running if !self.names.folder.is_default && file.state() != State::Intact => {
                self.move_to_new_file();
            }
            Stage::Settled => {
                let _ = ownership::mark_as_outgrowing_seal(file.file());
                self.stage = Stage::Outgrown;
            }
            _ => {}
        }
        !self.has_failed
    }

    fn fail(&mut self, cause: io::Error) {
        (self.has_failed, self.trouble) = (true, Some(cause));
    }

    /// Brings the log to its final form, and says where it is. Kept children may still add to it.
    pub fn settle(&mut self) -> Option<PathBuf> {
        if self.stage == Stage::Running && self.deferred.is_none() {
            self.stage = Stage::Settled;
            self.restore();
            if let Some((file, our_part)) = self.ceded.take() {
                let _ = written::remove_start(&file, our_part);
            }
            self.take_plain_name_if_free();
        }
        self.file.as_ref().map(|_| self.path())
    }

    /// Puts the log back if the test, or anyone, deleted it, moved it or wrote to it.
    fn restore(&mut self) {
        let Some(ours) = &self.file else { return };
        let under_our_name = open_unfollowed(&self.path(), false);
        if !under_our_name.is_ok_and(|file| ours.state_of(&file) == State::Intact) {
            self.move_to_new_file();
        }
    }

    /// Leaves the file to whoever else has used it.
    fn move_to_new_file(&mut self) {
        let Some(old) = self.file.take() else { return };
        let state = old.state();
        match create(&self.names, &mut self.name) {
            Ok(mut new) => {
                if let Err(cause) = new.recover(&old, state) {
                    self.fail(cause);
                }
                self.file = Some(new);
            }
            Err(cause) => self.fail(cause),
        }
        match state {
            State::Intact => {}
            State::AppendedTo => self.ceded = Some(old.into_parts()),
            State::Overwritten => self.limit.iter_mut().for_each(Limit::start_over),
        }
    }

    fn take_plain_name_if_free(&mut self) {
        let (plain, folder) = (self.names.plain(), &self.names.folder);
        if self.file.is_some()
            && self.name != plain
            && !folder.has(&plain)
            && fs::rename(self.path(), folder.path.join(&plain)).is_ok()
        {
            self.name = plain;
        }
    }

    pub fn take_trouble(&mut self) -> Option<io::Error> {
        self.trouble.take()
    }
}

/// Creates the file `name`, or changes `name` if the test has taken it.
fn create(names: &LogNames, name: &mut String) -> io::Result<Written> {
    let file = match names.folder.create_file(name) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            *name = names.first_free_spare();
            names.folder.create_file(name)
        }
        created => created,
    };
    Ok(Written::new(file?, !names.folder.is_default))
}
