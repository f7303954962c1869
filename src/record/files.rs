//! One run's record and log on disk. Trouble here costs one warning and never the verdict.
//!
//! This is on every test's path, so each system call counts. The log is unlinked and created anew,
//! because ext4 flushes a file that is truncated or renamed over.

use std::cell::Cell;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

pub use super::claim::Claim;
use super::claim::Identity;
use super::log::Log;
use super::ownership::{LogNames, OwnLog, OwnLogs};
use super::rank_logs::RankLogs;
use super::record_file::{Earlier, RecordFile, Refusal};
use super::{Folder, Moment, Record, SUFFIX, Verdict};
use crate::base::{console, env, text};

/// How much of its reason a record keeps when the disk has no room for all of it.
const BRIEF_REASON: usize = 80;

#[derive(Clone, Copy, PartialEq)]
enum LogUse {
    /// Each launch starts a log.
    Starts,
    Continues,
    /// The log is another record's.
    Shares,
}

pub struct Files {
    identity: Identity,
    record: Option<RecordFile>,
    names: LogNames,
    /// The file name of this attempt's log.
    log_name: String,
    /// The command names the log's plain name, so that stays free while the test runs.
    avoids_plain_name: bool,
    log_use: LogUse,
    failed_log: Option<OwnLog>,
    rank_logs: RankLogs,
    max_log: Option<u64>,
    host: String,
    working_folder: Option<String>,
    /// When the run began, unless another run of the test was under way.
    replaces_until: Option<Moment>,
    has_warned: Rc<Cell<bool>>,
}

impl Files {
    /// Takes over from the last run of this test, or steps aside for one that is still going.
    pub fn claim(claim: Claim) -> Self {
        let mut files = Self::unclaimed(&claim);
        let earlier = files.take_record();
        files.avoids_plain_name = !claim.folder.is_default && claim.mentions(&files.names.plain());
        let vacated = files.retire_earlier_log(earlier);
        files.choose_log_name(vacated.as_deref());
        files
    }

    /// The files of a case that shares our log. We have warned of their folder, if it is at fault.
    pub fn claim_within(&self, claim: Claim) -> Self {
        let mut files = Self::unclaimed(&claim);
        (files.log_use, files.log_name) = (LogUse::Shares, self.log_name.clone());
        files.has_warned = self.has_warned.clone();
        let earlier = files.take_record();
        files.retire_earlier_log(earlier);
        files
    }

    fn unclaimed(claim: &Claim) -> Self {
        let working_folder = std::path::absolute(&claim.working_folder).ok();
        Self {
            identity: claim.identity(working_folder.as_deref().unwrap_or(&claim.working_folder)),
            record: None,
            names: LogNames { folder: claim.folder.clone(), stem: String::new() },
            log_name: String::new(),
            avoids_plain_name: false,
            log_use: LogUse::Starts,
            failed_log: None,
            rank_logs: RankLogs::default(),
            max_log: claim.max_log,
            host: env::host_name(),
            working_folder: working_folder.map(|folder| folder.to_string_lossy().into()),
            replaces_until: Some(Moment(SystemTime::now())),
            has_warned: Rc::default(),
        }
    }

    fn take_record(&mut self) -> Earlier {
        let folder = self.names.folder.clone();
        let taken = self.take_record_in(&folder).or_else(|cause| {
            let spare = folder.spare().and_then(|spare| self.take_record_in(&spare).ok());
            spare.ok_or(cause)
        });
        taken.unwrap_or_else(|cause| {
            self.names.folder = folder;
            self.warn(&format!("{}{SUFFIX}", self.names.stem), &cause);
            Earlier::Nothing
        })
    }

    fn take_record_in(&mut self, folder: &Folder) -> io::Result<Earlier> {
        for stem in self.identity.stems() {
            self.names = LogNames { folder: folder.clone(), stem };
            match RecordFile::take(folder, &self.names.stem, &self.identity) {
                Ok((record, earlier)) => {
                    self.record = Some(record);
                    return Ok(earlier);
                }
                Err(Refusal::Busy) => self.replaces_until = None,
                Err(Refusal::NotOurs) => {}
                Err(Refusal::Failed(cause)) => return Err(cause),
            }
        }
        unreachable!("the stems never run out")
    }

    /// Clears away the last run's log, if it is still ours, and says where it was.
    fn retire_earlier_log(&mut self, earlier: Earlier) -> Option<PathBuf> {
        let record = match earlier {
            Earlier::Nothing => return None,
            Earlier::Damaged => Record::new(String::new(), Verdict::Damaged),
            Earlier::Record(record) => *record,
        };
        let program = record.command.first().map(String::as_str);
        let logs = record.own_logs.clone().unwrap_or_else(|| self.guess_logs(&record, program));
        RankLogs { sealed: logs.ranks, launch: logs.launch }.remove(&self.names);
        self.failed_log = logs.failed;
        let log = logs.last?.find(&self.names.folder, program)?;
        self.clear_away(&log, record.verdict.is_failure()).ok().map(|()| log)
    }

    /// For a record that does not list its logs: one of release 0.1.0, or a damaged one.
    fn guess_logs(&self, record: &Record, program: Option<&str>) -> OwnLogs {
        let adopt = |name, program| OwnLog::adopted(&self.names.folder, name, program);
        let may_have_log = record.log.is_some() || record.verdict == Verdict::Damaged;
        OwnLogs {
            last: if may_have_log { adopt(self.names.plain(), program) } else { None },
            // The command may have been another when it failed.
            failed: adopt(self.failed_names().plain(), None),
            ..OwnLogs::default()
        }
    }

    /// Clears the log's name for the next attempt, and keeps what it held if that was a failure.
    pub fn retire_log(&mut self, failed: bool) {
        let log = self.log_path();
        let is_log = OwnLog::sealed(&self.names.folder, self.log_name.clone()).is_some();
        let is_vacated = is_log && self.clear_away(&log, failed).is_ok();
        self.choose_log_name(is_vacated.then_some(&log));
    }

    fn clear_away(&mut self, log: &Path, failed: bool) -> io::Result<()> {
        if !failed {
            return fs::remove_file(log);
        }
        let folder = &self.names.folder;
        if let Some(older) = self.failed_log.take().and_then(|older| older.find(folder, None)) {
            let _ = fs::remove_file(older);
        }
        let name = self.failed_names().first_free();
        fs::rename(log, folder.path.join(&name))?;
        self.failed_log = OwnLog::sealed(folder, name);
        Ok(())
    }

    fn failed_names(&self) -> LogNames {
        LogNames { folder: self.names.folder.clone(), stem: format!("{}.failed", self.names.stem) }
    }

    /// `vacated` is a path that is known to be free, which saves looking.
    fn choose_log_name(&mut self, vacated: Option<&Path>) {
        let plain = self.names.plain();
        self.log_name = if self.avoids_plain_name {
            self.names.first_free_spare()
        } else if vacated.is_some_and(|path| path.ends_with(&plain)) {
            plain
        } else {
            self.names.first_free()
        };
    }

    pub fn start_log(&self, heading: &str) -> Log {
        let (names, name) = (self.names.clone(), self.log_name.clone());
        let started = match self.log_use {
            LogUse::Continues => Log::resume(names, name, heading, self.max_log),
            _ => Log::start(names, name, heading, self.max_log),
        };
        started.inspect_err(|cause| self.warn(&self.log_name, cause)).unwrap_or_default()
    }

    /// As `start_log`, for a case that is likely to need none. Creating it would take longer than
    /// all else that we do for such a case.
    pub fn defer_log(&self, heading: String) -> Log {
        match self.record {
            Some(_) => {
                Log::deferred(self.names.clone(), self.log_name.clone(), heading, self.max_log)
            }
            None => self.start_log(&heading),
        }
    }

    pub fn continue_log(&mut self) {
        self.log_use = LogUse::Continues;
    }

    pub fn log_path(&self) -> PathBuf {
        self.names.folder.path.join(&self.log_name)
    }

    /// Tells the watchers of the launch that has this roster what to call their logs.
    pub fn expect_rank_logs(&mut self, roster: &Path) {
        // Without a log folder the roster lies elsewhere, and there has been a warning.
        if self.record.is_some()
            && let Err(cause) = self.rank_logs.expect(&self.names, roster)
        {
            self.warn(&format!("{}.rank0.log", self.names.stem), &cause);
        }
    }

    /// The log that one rank of the present launch has written.
    pub fn rank_log(&self, rank: usize) -> Option<PathBuf> {
        self.rank_logs.path_of(&self.names, rank)
    }

    pub fn seal_rank_logs(&mut self) {
        self.rank_logs.seal(&self.names);
    }

    pub fn remove_rank_logs(&mut self) {
        std::mem::take(&mut self.rank_logs).remove(&self.names);
    }

    /// A folder with room for as much output as the log takes.
    pub fn spill_folder(&self) -> Option<&Path> {
        self.record.as_ref().map(|_| &*self.names.folder.path)
    }

    /// Adds where the test ran and which files are its own, and writes the record.
    pub fn write_record(&mut self, record: &Record) {
        let is_shared = self.log_use == LogUse::Shares;
        let mut record = Record {
            host: Some(self.host.clone()),
            folder: self.working_folder.clone(),
            variant: self.identity.variant.clone(),
            replaces_until: self.replaces_until,
            rank_logs: self.rank_logs.paths(&self.names),
            own_logs: Some(OwnLogs {
                last: if is_shared { None } else { self.own_log(record) },
                shared: is_shared.then(|| OwnLog::unsealed(self.log_name.clone())),
                failed: self.failed_log.clone(),
                ranks: self.rank_logs.sealed.clone(),
                launch: self.rank_logs.launch.clone(),
            }),
            ..record.clone()
        };
        let Some(file) = &mut self.record else { return };
        let Err(cause) = file.write(&record) else { return };
        record.command.truncate(1);
        (record.post_mortem, record.rank_logs) = (None, Vec::new());
        record.reason = record.reason.map(|reason| text::excerpt(&reason, BRIEF_REASON));
        if file.write(&record).is_err() {
            self.keep_empty_record_apart();
        }
        self.warn(&format!("{}{SUFFIX}", self.names.stem), &cause);
    }

    fn own_log(&mut self, record: &Record) -> Option<OwnLog> {
        // The log may have had to change its name while the test ran.
        let settled = record.log.as_deref().and_then(|log| log.rsplit('/').next());
        if let Some(name) = settled {
            name.clone_into(&mut self.log_name);
        }
        match record.verdict {
            Verdict::Running => Some(OwnLog::unsealed(self.log_name.clone())),
            _ => OwnLog::sealed(&self.names.folder, settled?.into()),
        }
    }

    /// An empty record does not say whose it is, so any command of this name would replace it.
    fn keep_empty_record_apart(&mut self) {
        let (Some(file), Some(stem)) = (&mut self.record, &self.identity.own_stem) else { return };
        let name = format!("{stem}{SUFFIX}");
        let path = self.names.folder.path.join(&name);
        if !self.names.folder.has(&name) && fs::rename(&file.path, &path).is_ok() {
            file.path = path;
        }
    }

    /// Takes a new record if the test, or anyone, deleted ours while it ran, or if there was no
    /// room for one before.
    pub fn restore_record(&mut self) {
        if self.record.as_ref().is_none_or(RecordFile::is_deleted) {
            self.record = None;
            self.take_record();
        }
    }

    /// Removes the record, this run's `log`, and the one that was kept of an earlier failure.
    pub fn remove(self, log: Option<&Path>) {
        let failed = self.failed_log.and_then(|failed| failed.find(&self.names.folder, None));
        let record = self.record.as_ref().map(|record| &*record.path);
        for path in [log, failed.as_deref(), record].into_iter().flatten() {
            let _ = fs::remove_file(path);
        }
    }

    fn warn(&self, file_name: &str, cause: &io::Error) {
        if !self.has_warned.replace(true) {
            let path = self.names.folder.path.join(file_name);
            console::warn(format_args!("cannot write {}: {cause}", path.display()));
        }
    }
}
