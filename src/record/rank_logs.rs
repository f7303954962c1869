//! `--rank-logs`: the files `NAME.rank3.log`.
//!
//! Each is written under its final name from the start, so it survives any kill. Its heading has
//! a word that is unique to its launch, by which it is found and known for ours until it is sealed.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::log::Log;
use super::ownership::{LogNames, OwnLog, RANK_HEADING};
use super::{Folder, open_unfollowed};
use crate::base::{env, sort};

/// The file in the roster that holds `NAME`.
const STEM: &str = "stem";

/// One attempt's logs, as its record knows them.
#[derive(Default)]
pub(super) struct RankLogs {
    pub sealed: Vec<OwnLog>,
    /// The word of the launch that is writing them.
    pub launch: Option<String>,
}

impl RankLogs {
    pub fn expect(&mut self, names: &LogNames, roster: &Path) -> io::Result<()> {
        self.launch = Some(launch_word(roster));
        fs::write(roster.join(STEM), &names.stem)
    }

    pub fn path_of(&self, names: &LogNames, rank: usize) -> Option<PathBuf> {
        let (_, file) = self.unsealed(names).into_iter().find(|(of, _)| *of == Some(rank))?;
        Some(names.folder.path.join(file))
    }

    pub fn seal(&mut self, names: &LogNames) {
        let files = self.unsealed(names).into_iter();
        self.sealed.extend(files.filter_map(|(_, file)| OwnLog::sealed(&names.folder, file)));
        self.launch = None;
    }

    pub fn paths(&self, names: &LogNames) -> Vec<String> {
        let path =
            |log: &OwnLog| std::path::absolute(names.folder.path.join(log.file_name()?)).ok();
        self.sealed.iter().filter_map(path).map(|path| path.to_string_lossy().into()).collect()
    }

    /// Removes those that are still ours.
    pub fn remove(mut self, names: &LogNames) {
        self.remove_roster(names);
        self.seal(names);
        for path in self.sealed.iter().filter_map(|log| log.find(&names.folder, None)) {
            let _ = fs::remove_file(path);
        }
    }

    /// A launch whose processes were all killed has left its roster beside its logs.
    fn remove_roster(&self, names: &LogNames) {
        let Some(launch) = &self.launch else { return };
        for entry in fs::read_dir(&names.folder.path).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_of_test =
                || fs::read_to_string(path.join(STEM)).is_ok_and(|stem| stem == names.stem);
            if !launch.is_empty() && launch_word(&path) == *launch && is_of_test() {
                let _ = fs::remove_dir_all(path);
            }
        }
    }

    /// The rank and file name of each log of the launch, in order.
    fn unsealed(&self, names: &LogNames) -> Vec<(Option<usize>, String)> {
        let Some(launch) = &self.launch else { return Vec::new() };
        let (prefix, heading) = (format!("{}.rank", names.stem), heading_start(launch));
        let mut logs = Vec::new();
        for entry in fs::read_dir(&names.folder.path).into_iter().flatten().flatten() {
            let Ok(file) = entry.file_name().into_string() else { continue };
            let Some(rest) = file.strip_prefix(&prefix) else { continue };
            if has_our_ending(rest) && starts_with(&entry.path(), &heading) {
                logs.push((rest.split('.').next().and_then(|rank| rank.parse().ok()), file));
            }
        }
        sort::by(&mut logs, Ord::cmp);
        logs
    }
}

/// Starts a rank's log in the folder that holds `roster`. `None` if none is expected.
pub fn start(roster: &Path, rank: Option<usize>, max_size: Option<u64>) -> Option<io::Result<Log>> {
    let stem = fs::read_to_string(roster.join(STEM)).ok()?;
    let rank = rank.map_or_else(|| format!("-{}", std::process::id()), |rank| rank.to_string());
    let names = LogNames {
        folder: Folder::chosen(roster.parent()?.into()),
        stem: format!("{stem}.rank{rank}"),
    };
    let heading = format!("{}on {}\n", heading_start(&launch_word(roster)), env::host_name());
    let file = names.first_free();
    Some(Log::start(names, file, &heading, max_size))
}

/// Whether `line` is the one that we put before a rank's output.
pub fn is_heading(line: &str) -> bool {
    line.starts_with(RANK_HEADING)
}

/// The random part of the roster's name.
fn launch_word(roster: &Path) -> String {
    roster.extension().unwrap_or_default().to_string_lossy().into()
}

fn heading_start(launch: &str) -> String {
    format!("{RANK_HEADING}{launch}, ")
}

/// `3.log` or `3.rankshim2.log`, but not the user's copy `3.old.log`.
fn has_our_ending(after_rank: &str) -> bool {
    let is_number = |c: char| c.is_ascii_digit() || c == '-';
    let Some(middle) = after_rank.strip_suffix(".log") else { return false };
    ["", ".rankshim"].contains(&middle.trim_matches(is_number))
}

fn starts_with(path: &Path, text: &str) -> bool {
    let mut start = vec![0; text.len()];
    let read = open_unfollowed(path, false).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == text.as_bytes()
}
