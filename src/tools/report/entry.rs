//! One test in a report: its record, where that was found, and what readers call it.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::Serialize;

use crate::base::colour;
use crate::record::{self, Moment, OwnLog, Record, Verdict};

/// Read before the part of a log that is shown, so that no colour code is cut in two.
const LEAD_IN: u64 = 256;

/// A folder that records lie in.
pub struct Place {
    pub path: PathBuf,
    /// The way there from the report's folder.
    pub below_root: PathBuf,
}

impl Place {
    pub fn new(path: &Path, root: &Path) -> Rc<Self> {
        let below_root = path.strip_prefix(root).unwrap_or(path).into();
        Rc::new(Self { path: path.into(), below_root })
    }
}

#[derive(Serialize)]
pub struct ReportEntry {
    #[serde(flatten)]
    pub record: Record,
    /// The name, and what tells the test from others of that name.
    pub title: String,
    #[serde(skip)]
    pub place: Rc<Place>,
    /// The record's file name, less its suffix. Empty if there is no such file.
    #[serde(skip)]
    pub stem: String,
}

impl ReportEntry {
    pub fn new(mut record: Record, place: Rc<Place>, stem: String) -> Self {
        if record.verdict == Verdict::Running {
            record.reason = Some("it was killed, or has not ended yet".into());
        }
        record.reason = record.reason.map(without_colour);
        record.ignored_skip = record.ignored_skip.map(without_colour);
        let mut entry = Self { title: without_colour(record.title()), record, place, stem };
        entry.record.log = entry.log().map(|path| path.to_string_lossy().into());
        let rank_logs = entry.record.own_logs.iter().flat_map(|logs| &logs.ranks);
        let rank_logs = rank_logs.filter_map(|log| Some(entry.place.path.join(log.file_name()?)));
        entry.record.rank_logs = rank_logs.map(|path| path.to_string_lossy().into()).collect();
        entry
    }

    pub fn last_end(tests: &[Self]) -> Option<Moment> {
        tests.iter().filter_map(|test| test.record.ended()).max()
    }

    /// Otherwise it stands for a folder that is damaged, or for a record that is missing.
    pub fn is_of_test(&self) -> bool {
        !self.stem.is_empty()
    }

    /// `rank 2 on node7`
    pub fn first_to_fail(&self) -> Option<String> {
        let first = self.record.first_failure.as_ref()?;
        let rank = first.rank.map_or("a rank".into(), |rank| format!("rank {rank}"));
        Some(format!("{rank} on {}", first.host))
    }

    pub fn record_path(&self) -> PathBuf {
        self.place.path.join(format!("{}{}", self.stem, record::SUFFIX))
    }

    /// Logs lie beside their record, wherever the folder has been copied since.
    fn log(&self) -> Option<PathBuf> {
        self.record.log.as_ref()?;
        match &self.record.own_logs {
            Some(logs) => self.beside_record(&logs.last).or(self.beside_record(&logs.shared)),
            None => Some(self.place.path.join(format!("{}.log", self.stem))),
        }
    }

    /// A GoogleTest case has all its attempts in the log of its run.
    pub fn failed_log(&self) -> Option<PathBuf> {
        match &self.record.own_logs {
            Some(logs) => self.beside_record(&logs.shared).or(self.beside_record(&logs.failed)),
            None => Some(self.place.path.join(format!("{}.failed.log", self.stem))),
        }
    }

    fn beside_record(&self, log: &Option<OwnLog>) -> Option<PathBuf> {
        Some(self.place.path.join(log.as_ref()?.file_name()?))
    }

    /// What shows why a test failed: the post-mortem of its ranks, and then the end of its log.
    /// Each has at most `limit` bytes.
    pub fn evidence(&self, limit: u64) -> Option<String> {
        let log_end = self.log().and_then(|log| end_of_log(&log, limit));
        let Some(whole) = self.record.post_mortem.clone().map(without_colour) else {
            return log_end;
        };
        let shown = &whole[..whole.floor_char_boundary(limit as usize)];
        let ellipsis = if shown.len() < whole.len() { "[...]" } else { "" };
        let post_mortem = printable(shown);
        // The log ends with the same lines.
        let log_end = log_end.unwrap_or_default();
        let log_end = log_end.trim_end().strip_suffix(&post_mortem).unwrap_or(&log_end);
        Some(format!("{post_mortem}{ellipsis}\n\n{log_end}"))
    }

    /// The reason, and for an expected failure, that it is one.
    pub fn explanation(&self) -> String {
        let kind = if self.record.verdict == Verdict::Xfailed { "expected failure: " } else { "" };
        format!("{kind}{}", self.record.reason.as_deref().unwrap_or_default())
    }
}

/// The last `limit` bytes of a log, as printable text.
pub fn end_of_log(path: &Path, limit: u64) -> Option<String> {
    let mut log = record::open_unfollowed(path, false).ok()?;
    let length = log.metadata().ok().filter(|log| log.is_file())?.len();
    let start = log.seek(SeekFrom::Start(length.saturating_sub(limit + LEAD_IN))).ok()?;
    let mut bytes = Vec::new();
    log.take(limit + LEAD_IN).read_to_end(&mut bytes).ok()?;
    let plain = colour::strip(&bytes);
    let lead_in = if start > 0 { plain.len().min(LEAD_IN as usize) } else { 0 };
    let cut = plain.len().saturating_sub(limit as usize).max(lead_in);
    let ellipsis = if start > 0 || cut > 0 { "[...]" } else { "" };
    Some(format!("{ellipsis}{}", printable(&String::from_utf8_lossy(&plain[cut..]))))
}

fn without_colour(text: String) -> String {
    match colour::strip(text.as_bytes()) {
        std::borrow::Cow::Owned(plain) => String::from_utf8_lossy(&plain).into(),
        std::borrow::Cow::Borrowed(_) => text,
    }
}

/// `text` without the characters that XML forbids and terminals obey.
pub fn printable(text: &str) -> String {
    let is_allowed =
        |c: char| (!c.is_control() || "\n\t".contains(c)) && !"\u{fffe}\u{ffff}".contains(c);
    text.chars()
        .filter(|c| *c != '\r')
        .map(|c| if is_allowed(c) { c } else { char::REPLACEMENT_CHARACTER })
        .collect()
}
