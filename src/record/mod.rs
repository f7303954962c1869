//! The record that each run leaves beside its log. Version 1; fields may be added, never changed.

mod claim;
pub(crate) mod files;
mod folder;
pub(crate) mod log;
mod names;
mod ownership;
pub(crate) mod rank_logs;
mod record_file;

use std::time::{Duration, SystemTime};

pub(crate) use folder::{DEFAULT_NAME as DEFAULT_FOLDER, Folder, open_unfollowed};
pub use names::file_stem;
pub(crate) use names::{variant_stem, without_copy_number};
pub(crate) use ownership::OwnLog;
use ownership::OwnLogs;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
pub const SUFFIX: &str = ".rankshim.json";
/// In bytes. A larger file is not read.
pub const LARGEST: u64 = 64 << 20;
/// No test runs for a century.
const LONGEST_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Flaky,
    Skipped,
    Xfailed,
    Failed,
    Crashed,
    Timeout,
    Cancelled,
    Xpassed,
    Error,
    Running,
    /// Only in a report: a listed test without a record.
    Missing,
    /// Only in a report: a record that cannot be read.
    Damaged,
}

impl Verdict {
    pub fn is_pass(self) -> bool {
        matches!(self, Self::Passed | Self::Flaky)
    }

    pub fn is_skip(self) -> bool {
        matches!(self, Self::Skipped | Self::Xfailed)
    }

    pub fn is_failure(self) -> bool {
        !self.is_pass() && !self.is_skip()
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub name: String,
    pub verdict: Verdict,
    pub reason: Option<String>,
    /// rankshim's own, as is `signal`.
    pub exit_code: Option<u8>,
    pub signal: Option<i32>,
    pub started: Option<Moment>,
    pub duration_s: Option<f64>,
    #[serde(default)]
    pub attempts: u32,
    #[serde(default)]
    pub command: Vec<String>,
    pub ranks: Option<usize>,
    pub backend: Option<String>,
    /// The leased devices, numbered as they are with no mask set.
    #[serde(default)]
    pub gpus: Vec<usize>,
    pub log: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    /// The reason of the skip that `--run-skipped` set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignored_skip: Option<String>,
    pub first_failure: Option<FirstFailure>,
    /// How many ranks' watchers reported, if the ranks were watched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks_heard: Option<usize>,
    /// What `--rank-logs` and `--crash-stacks` showed of the ranks that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub post_mortem: Option<String>,

    // `Files` fills in the rest.
    pub host: Option<String>,
    /// The working folder.
    pub folder: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rank_logs: Vec<String>,
    /// Tells apart the tests that were given no name and imply the same one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    /// This run replaces any other record of its test that had ended by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces_until: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_logs: Option<OwnLogs>,
}

/// The rank that went wrong before any other did.
#[derive(Clone, Serialize, Deserialize)]
pub struct FirstFailure {
    pub rank: Option<usize>,
    pub host: String,
    pub exit_code: Option<u8>,
    pub signal: Option<i32>,
}

impl Record {
    pub fn new(name: String, verdict: Verdict) -> Self {
        Self {
            version: VERSION,
            name,
            verdict,
            reason: None,
            exit_code: None,
            signal: None,
            started: None,
            duration_s: None,
            attempts: 0,
            command: Vec::new(),
            ranks: None,
            backend: None,
            gpus: Vec::new(),
            log: None,
            rank: None,
            ignored_skip: None,
            first_failure: None,
            ranks_heard: None,
            post_mortem: None,
            rank_logs: Vec::new(),
            host: None,
            folder: None,
            variant: None,
            replaces_until: None,
            own_logs: None,
        }
    }

    /// Whether release 0.1.0 wrote it.
    pub fn is_of_first_release(&self) -> bool {
        self.own_logs.is_none()
    }

    /// Zero if it is unknown or impossible.
    pub fn duration(&self) -> Duration {
        let stated = self.duration_s.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        stated.filter(|duration| *duration <= LONGEST_DURATION).unwrap_or_default()
    }

    pub fn ended(&self) -> Option<Moment> {
        Some(Moment(self.started?.0.checked_add(self.duration())?))
    }

    /// The name, with the rank if the record is of one rank.
    pub fn title(&self) -> String {
        self.rank.map_or_else(|| self.name.clone(), |rank| format!("{} (rank {rank})", self.name))
    }
}

/// A time in RFC 3339 form, in UTC.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Moment(pub SystemTime);

impl Moment {
    /// The nearest time that RFC 3339 can express.
    fn expressible(self) -> SystemTime {
        const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);
        self.0.clamp(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + END_OF_9999)
    }

    pub fn to_the_second(self) -> String {
        humantime::format_rfc3339_seconds(self.expressible()).to_string()
    }
}

impl From<Moment> for String {
    fn from(moment: Moment) -> Self {
        humantime::format_rfc3339_micros(moment.expressible()).to_string()
    }
}

impl TryFrom<String> for Moment {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&text).map(Self)
    }
}

/// How many tests got each verdict.
#[derive(Default, Serialize)]
pub struct Tally(std::collections::BTreeMap<Verdict, usize>);

impl Tally {
    pub fn add(&mut self, verdict: Verdict) {
        *self.0.entry(verdict).or_default() += 1;
    }

    pub fn count(&self, which: impl Fn(Verdict) -> bool) -> usize {
        self.0.iter().filter(|(verdict, _)| which(**verdict)).map(|(_, count)| count).sum()
    }

    fn nothing_ran(&self) -> bool {
        self.count(|verdict| verdict != Verdict::Skipped) == 0
    }

    pub fn is_success(&self) -> bool {
        self.count(Verdict::is_failure) == 0 && !self.nothing_ran()
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let counts = self.0.iter().map(|(verdict, count)| format!("{count} {verdict}"));
        let parts = counts.chain(self.nothing_ran().then(|| "nothing ran".into()));
        write!(
            f,
            "{}: {}",
            crate::base::text::count(self.count(|_| true), "test"),
            crate::base::text::join(parts, ", ")
        )
    }
}
