//! Ranks on other hosts, each with four files in the roster: what it said, what it was told, and
//! its two streams. `python/rankshim/rank/link.py` is the other side.
//!
//! No host hears of another's writes, so both sides look again and again. A file is opened anew
//! each time, since only that makes NFS ask its server.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, Cursor, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::cases::messages::{FromRank, Stream};
use crate::cases::transcript::{Speaker, Transcript};
use crate::roster::{Roster, keepers};

/// The longer a silence has lasted, the longer the next look waits, within these bounds.
const PAUSES: (Duration, Duration) = (Duration::from_micros(500), Duration::from_millis(50));
/// Between readings of the watchers' notes.
const ROLL_CALL_PERIOD: Duration = Duration::from_millis(100);
const CHUNK: usize = 64 << 10;

/// Looks in the roster for ranks that have come or gone.
pub struct Lookout {
    pub roster: Roster,
    known: BTreeSet<PathBuf>,
    gone: BTreeSet<usize>,
    last_news: Instant,
    next_roll_call: Instant,
}

impl Lookout {
    pub fn new(roster: Roster) -> Self {
        let (known, gone, now) = (BTreeSet::new(), BTreeSet::new(), Instant::now());
        Self { roster, known, gone, last_news: now, next_roll_call: now }
    }

    pub fn expect_news(&mut self) {
        self.last_news = Instant::now();
    }

    pub fn next_look(&self) -> Instant {
        Instant::now() + (self.last_news.elapsed() / 8).clamp(PAUSES.0, PAUSES.1)
    }

    pub fn newcomers(&mut self) -> Vec<FarRank> {
        let files = self.roster.files("said");
        files
            .filter(|file| self.known.insert(file.clone()))
            .map(|file| FarRank::at(&file))
            .collect()
    }

    /// The ranks whose watchers have seen them end, the first to go first.
    pub fn newly_gone(&mut self, is_urgent: bool) -> Vec<usize> {
        if Instant::now() < self.next_roll_call && !is_urgent {
            return Vec::new();
        }
        self.next_roll_call = Instant::now() + ROLL_CALL_PERIOD;
        let ended = self.roster.ended_ranks().into_iter();
        ended.filter(|rank| self.gone.insert(*rank)).collect()
    }

    /// Returns whether the ranks have keepers to pass it on.
    pub fn signal_all(&self, signal: i32) -> bool {
        keepers::signal_ranks(&self.roster, signal)
    }
}

pub struct FarRank {
    said: Growing,
    unread: Cursor<Vec<u8>>,
    told: PathBuf,
    outputs: [(Stream, Growing); 2],
}

impl FarRank {
    fn at(said: &Path) -> Self {
        let growing = |kind| Growing { path: said.with_extension(kind), taken: 0 };
        Self {
            said: growing("said"),
            unread: Cursor::default(),
            told: said.with_extension("told"),
            outputs: [(Stream::Stdout, growing("stdout")), (Stream::Stderr, growing("stderr"))],
        }
    }

    /// A rank that cannot be told ends by itself, since it cannot read the file either.
    pub fn send_line(&self, line: &[u8]) {
        let file = File::options().append(true).open(&self.told);
        let _ = file.and_then(|mut file| file.write_all(line));
    }

    pub fn finish_sending(&self) {
        self.send_line(b"\n");
    }

    pub fn read_messages(&mut self) {
        let (start, unread) = (self.unread.position() as usize, self.unread.get_mut());
        unread.drain(..start);
        self.said.take_new(|bytes| unread.extend(bytes));
        self.unread.set_position(0);
    }

    /// The next of the messages that have been read, if it is whole.
    pub fn receive(&mut self) -> Option<serde_json::Result<FromRank>> {
        let unread = self.unread.fill_buf().ok()?;
        let length = memchr::memchr(b'\n', unread)?;
        let message = serde_json::from_slice(&unread[..length]);
        self.unread.consume(length + 1);
        Some(message)
    }

    pub fn take_output(&mut self, speaker: Speaker, transcript: &mut Transcript) {
        for (stream, file) in &mut self.outputs {
            file.take_new(|bytes| transcript.hear(speaker, *stream, bytes));
        }
    }
}

/// A file that a rank appends to.
struct Growing {
    path: PathBuf,
    taken: u64,
}

impl Growing {
    /// Takes what the file holds now, and no more: its writer may never stop.
    fn take_new(&mut self, mut take: impl FnMut(&[u8])) {
        let Ok(mut file) = File::open(&self.path) else { return };
        let length = file.metadata().map_or(0, |found| found.len());
        if length <= self.taken || file.seek(SeekFrom::Start(self.taken)).is_err() {
            return;
        }
        let (mut new, mut chunk) = (file.take(length - self.taken), vec![0; CHUNK]);
        while let Ok(count @ 1..) = new.read(&mut chunk) {
            self.taken += count as u64;
            take(&chunk[..count]);
        }
    }
}
