//! Which test wants files, and the names that they may have.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use xxhash_rust::xxh64::xxh64;

use super::names::{self, file_stem};
use super::{Folder, Record};
use crate::base::text;

/// Whose files are wanted, and where.
pub struct Claim<'a> {
    pub folder: Folder,
    pub name: &'a OsStr,
    /// Set if rankshim is one rank of several, each of which has files of its own.
    pub rank: Option<usize>,
    pub command: &'a [OsString],
    /// Relative to ours.
    pub working_folder: PathBuf,
    /// For a test that was given no name: a hash of what it runs.
    pub command_hash: Option<u64>,
    pub max_log: Option<u64>,
}

/// What tells one test's records from those of every other in its log folder.
pub(super) struct Identity {
    plain_stem: String,
    /// For a test with no name, whose plain stem another command may have taken.
    pub own_stem: Option<String>,
    pub variant: Option<String>,
    /// Only beside a variant.
    command: Vec<String>,
}

impl Claim<'_> {
    fn stem(&self) -> String {
        names::with_rank(file_stem(self.name), self.rank)
    }

    /// Where the log goes if nothing else has that name.
    pub fn log_path(&self) -> PathBuf {
        self.folder.path.join(self.stem() + ".log")
    }

    /// `working_folder` is absolute.
    pub(super) fn identity(&self, working_folder: &Path) -> Identity {
        let mut identity =
            Identity { plain_stem: self.stem(), own_stem: None, variant: None, command: vec![] };
        if let Some(command_hash) = self.command_hash {
            let place = self.place(working_folder);
            let variant = names::short_hash(xxh64(place.as_encoded_bytes(), command_hash));
            let name = self.name.to_string_lossy();
            identity.own_stem = Some(names::variant_stem(&name, &variant, self.rank));
            identity.variant = Some(variant);
            identity.command = text::strings(self.command);
        }
        identity
    }

    /// Where the test runs. If its logs are below that folder, the way down to them says as much,
    /// and still holds when the whole tree has been moved.
    fn place(&self, working_folder: &Path) -> OsString {
        let logs = std::path::absolute(&self.folder.path).unwrap_or_default();
        let descends = |way: &&Path| !way.components().any(|step| step == Component::ParentDir);
        let way_down = logs.strip_prefix(working_folder).ok().filter(descends);
        way_down.unwrap_or(working_folder).components().collect::<PathBuf>().into()
    }

    /// Whether the command has a path that may lead to this file of the log folder.
    pub(super) fn mentions(&self, file_name: &str) -> bool {
        let ends_path = |c: char| c.is_whitespace() || "=<>|;&'\"(),:".contains(c);
        let may_lead_there = |path: &str| {
            let path = Path::new(path);
            // A folder that cannot be found may be a shell's `$LOG_DIR`.
            let parent = || self.working_folder.join(path.with_file_name(".")).canonicalize().ok();
            path.ends_with(file_name)
                && parent()
                    .is_none_or(|parent| self.folder.path.canonicalize().ok() == Some(parent))
        };
        let words = self.command.iter().map(|word| word.to_string_lossy());
        words
            .filter(|word| word.contains(file_name))
            .any(|word| word.split(ends_path).any(may_lead_there))
    }
}

impl Identity {
    /// The stems that the test's files may have, the best first.
    pub fn stems(&self) -> impl Iterator<Item = String> {
        let last = self.own_stem.as_ref().unwrap_or(&self.plain_stem);
        let numbered = (2..).map(move |number: u64| format!("{last}~{number}"));
        [&self.plain_stem].into_iter().chain(&self.own_stem).cloned().chain(numbered)
    }

    /// Whether `record`, found under one of the stems, is of this test.
    pub fn owns(&self, record: &Record) -> bool {
        if self.variant.is_some() && record.is_of_first_release() {
            return record.command == self.command;
        }
        record.variant == self.variant
    }
}
