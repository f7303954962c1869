//! What a watcher is told on its command line: `rankshim --watch-rank FOLDER SETTINGS COMMAND…`.
//!
//! The settings are one plain word, since launchers pass words through scripts and parsers of
//! their own.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU8;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// What a launch of a GoogleTest program is for.
#[derive(Clone, Copy, PartialEq)]
pub enum GtestLaunch {
    Lists,
    /// Numbered from 1.
    Runs(u32),
}

impl GtestLaunch {
    /// Kinds of file that a watcher keeps in the roster: its rank's events, and its list of cases.
    pub const EVENTS: &str = "events";
    pub const LIST: &str = "list";
    /// The kind of file that a rank's GoogleTest creates as it begins.
    pub const STATUS: &str = "status";
    /// A file of flags in the roster that names the cases to run, unless all are to be.
    pub const CHOICE: &str = "choice";
    /// In its place, for a program that sets its own filter: the number of cases and the one to run.
    pub const SHARD: &str = "shard";
}

#[derive(Default)]
pub struct Brief {
    pub folder: PathBuf,
    /// The rank may be beyond the watchdog's reach, so its watcher must clean up after it.
    pub is_far: bool,
    pub under_slurm: bool,
    /// The watchdog starts the watcher itself, and signals the test directly.
    pub has_no_launcher: bool,
    pub keep_children: bool,
    pub rank_logs: bool,
    pub crash_stacks: bool,
    pub skip_code: Option<NonZeroU8>,
    /// In bytes.
    pub max_log: Option<u64>,
    pub gtest: Option<GtestLaunch>,
    /// Where the launcher would look for the program before PATH.
    pub search_path: Option<OsString>,
}

impl Brief {
    /// For watchers alone, and so in no manual.
    pub const FLAG: &str = "--watch-rank";

    fn switches(&mut self) -> [(&'static str, &mut bool); 6] {
        [
            ("far", &mut self.is_far),
            ("slurm", &mut self.under_slurm),
            ("alone", &mut self.has_no_launcher),
            ("keep", &mut self.keep_children),
            ("logs", &mut self.rank_logs),
            ("stacks", &mut self.crash_stacks),
        ]
    }

    /// The words between the binary and the rank's command.
    pub fn into_words(mut self) -> [OsString; 3] {
        let on = self.switches().into_iter().filter(|(_, is_on)| **is_on);
        let mut settings: String = on.map(|(name, _)| format!("{name},")).collect();
        settings.extend(self.skip_code.map(|code| format!("skip={code},")));
        settings.extend(self.max_log.map(|bytes| format!("max={bytes},")));
        settings.extend(self.gtest.map(|launch| match launch {
            GtestLaunch::Lists => "gtest=list,".into(),
            GtestLaunch::Runs(number) => format!("gtest={number},"),
        }));
        // Last, since it may hold any byte.
        let mut settings = OsString::from(settings + "path=");
        settings.extend(self.search_path);
        [Self::FLAG.into(), self.folder.into(), settings]
    }

    pub fn read(folder: &OsStr, settings: &OsStr) -> Option<Self> {
        let at = memchr::memmem::find(settings.as_bytes(), b"path=")?;
        let (items, path) =
            (&settings.as_bytes()[..at], &settings.as_bytes()[at + "path=".len()..]);
        let search_path = (!path.is_empty()).then(|| OsStr::from_bytes(path).into());
        let mut brief = Self { folder: folder.into(), search_path, ..Self::default() };
        for item in str::from_utf8(items).ok()?.split_terminator(',') {
            match item.split_once('=') {
                Some(("skip", code)) => brief.skip_code = Some(code.parse().ok()?),
                Some(("max", bytes)) => brief.max_log = Some(bytes.parse().ok()?),
                Some(("gtest", "list")) => brief.gtest = Some(GtestLaunch::Lists),
                Some(("gtest", number)) => {
                    brief.gtest = Some(GtestLaunch::Runs(number.parse().ok()?));
                }
                _ => *brief.switches().into_iter().find(|(name, _)| *name == item)?.1 = true,
            }
        }
        Some(brief)
    }
}
