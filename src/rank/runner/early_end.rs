//! Noting a failure before we hold it up, so that the first rank to fail is still known as such.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use crate::base::exit::Exit;
use crate::roster::{End, Entry};
use crate::supervise::post_mortem::EARLY_END;

pub struct EarlyEnd(Option<PathBuf>);

impl EarlyEnd {
    pub fn new(entry: Option<&Entry>) -> Self {
        Self(entry.map(|entry| entry.path(EARLY_END)))
    }

    /// Only the first note counts.
    pub fn note(&self, status: Exit, at: u64) {
        let Some(path) = self.0.as_ref().filter(|_| status != Exit::SUCCESS) else { return };
        let by_launcher = is_launchers_way(status);
        let end = End { status, at, by_launcher, out_of_memory: false, not_started: None };
        if let (Ok(mut file), Ok(note)) = (File::create_new(path), serde_json::to_vec(&end)) {
            let _ = file.write_all(&note);
        }
    }
}

pub fn is_launchers_way(status: Exit) -> bool {
    matches!(status, Exit::Signal(SIGTERM | SIGKILL | SIGINT | SIGHUP))
}
