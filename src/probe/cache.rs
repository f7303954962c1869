//! The per-user cache of slow answers, one file for each question.

use std::fmt;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use crate::base::console;
use crate::base::env::{Env, host_name};
use crate::process::Signals;

/// How long a question that timed out is not asked again.
const TIMEOUT_MEMORY: Duration = Duration::from_secs(300);
/// How long to wait for another run that is asking the same question: longer than any probe.
const LOCK_PATIENCE: Duration = Duration::from_secs(25);
const LOCK_RETRY: Duration = Duration::from_millis(5);
/// A probe's whole output, with every byte escaped.
const ENTRY_LIMIT: u64 = 7 << 20;

pub type Answer = Result<String, Failure>;

#[derive(Serialize, Deserialize)]
pub enum Failure {
    TimedOut,
    Other(String),
}

impl Failure {
    pub(super) fn cancelled() -> Self {
        Self::Other("was cancelled".into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::TimedOut => "timed out, and is left alone for five minutes",
            Self::Other(what) => what,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    stamp: String,
    /// `None` records a timeout.
    answer: Option<String>,
}

/// Changes whenever the file does.
pub fn file_stamp(path: &Path) -> String {
    let stamp = |file: std::fs::Metadata| {
        format!("{} {} {}.{}", file.ino(), file.size(), file.ctime(), file.ctime_nsec())
    };
    path.metadata().map(stamp).unwrap_or_default()
}

/// This host's answer to `question`, asked anew only when `stamp` has changed. Of several runs
/// that start together, one asks and the rest wait for its answer.
pub fn remember(question: &str, stamp: &str, ask: impl FnOnce() -> Answer) -> Answer {
    let (answer, stored) = recall_or_ask(question, stamp, &|_| true, ask);
    if let Err(cause) = stored {
        console::warn(format_args!("cannot write the cache in {}: {cause}", folder().display()));
    }
    answer
}

/// As [`remember`], for as long as the answer `still_holds`. It is for questions that are quick to
/// ask, so a cache that cannot be written costs no warning.
pub fn remember_while(
    question: &str,
    stamp: &str,
    still_holds: &dyn Fn(&str) -> bool,
    ask: impl FnOnce() -> Answer,
) -> Answer {
    recall_or_ask(question, stamp, still_holds, ask).0
}

/// The answer, and how it went with storing it.
fn recall_or_ask(
    question: &str,
    stamp: &str,
    still_holds: &dyn Fn(&str) -> bool,
    ask: impl FnOnce() -> Answer,
) -> (Answer, io::Result<()>) {
    let key = xxh64(format!("{} {question}", host_name()).as_bytes(), 0);
    let folder = folder();
    let path = folder.join(format!("{key:016x}.json"));
    let is_usable = |known: &Answer| known.as_deref().ok().is_none_or(still_holds);
    let known_in = |file: &File| recall(file, stamp).filter(is_usable);
    if let Some(known) = open(&path, false).ok().and_then(|file| known_in(&file)) {
        return (known, Ok(()));
    }
    let file = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .and_then(|()| open(&path, true));
    if let Ok(file) = &file {
        if let Err(cancelled) = wait_for_lock(file) {
            return (Err(cancelled), Ok(()));
        }
        if let Some(known) = known_in(file) {
            return (known, Ok(()));
        }
    }
    let answer = ask();
    if matches!(answer, Err(Failure::Other(_))) {
        return (answer, Ok(()));
    }
    let entry = Entry { stamp: stamp.into(), answer: answer.as_ref().ok().cloned() };
    // A reader that catches this half done finds no valid JSON, and waits for the lock.
    let store = |file: File| {
        file.set_len(0).and_then(|()| file.write_all_at(&serde_json::to_vec(&entry)?, 0))
    };
    (answer, file.and_then(store))
}

/// Waits for another run that is asking the same question. Without the lock, we just ask too.
fn wait_for_lock(file: &File) -> Result<(), Failure> {
    let Ok(signals) = Signals::catch() else { return Ok(()) };
    let give_up = Instant::now() + LOCK_PATIENCE;
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < give_up {
        if signals.sleep_until(Instant::now() + LOCK_RETRY).is_err() {
            signals.hand_back();
            return Err(Failure::cancelled());
        }
    }
    Ok(())
}

fn folder() -> PathBuf {
    let under = |name, rest| Env::default().get(name).map(|base| Path::new(&base).join(rest));
    under("RANKSHIM_CACHE_DIR", "")
        .or_else(|| under("XDG_CACHE_HOME", "rankshim"))
        .or_else(|| under("HOME", ".cache/rankshim"))
        .unwrap_or_else(|| std::env::temp_dir().join(format!("rankshim-{}", own_id())))
}

fn own_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// An answer can skip a test, so only a plain file of our own is believed.
fn open(path: &Path, write: bool) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file =
        File::options().read(true).write(write).create(write).custom_flags(flags).open(path)?;
    let found = file.metadata()?;
    let is_ours = found.is_file() && found.uid() == own_id();
    if is_ours { Ok(file) } else { Err(io::Error::other("the entry is not a file of this user's")) }
}

fn recall(file: &File, stamp: &str) -> Option<Answer> {
    let mut bytes = Vec::with_capacity(4096);
    file.take(ENTRY_LIMIT).read_to_end(&mut bytes).ok()?;
    let entry =
        serde_json::from_slice::<Entry>(&bytes).ok().filter(|entry| entry.stamp == stamp)?;
    entry.answer.map(Ok).or_else(|| {
        let age = SystemTime::now().duration_since(file.metadata().ok()?.modified().ok()?);
        (age.unwrap_or_default() < TIMEOUT_MEMORY).then_some(Err(Failure::TimedOut))
    })
}
