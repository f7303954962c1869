//! What a watcher writes of its rank, and what that adds up to.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::lines;
use super::requests::Answer;
use crate::base::exit::Exit;
use crate::record::FirstFailure;

/// Microseconds since 1970, by the clock of the host that notes it.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}

#[derive(Serialize, Deserialize)]
pub enum Note {
    Started(Place),
    Ended(End),
    /// The watcher held a skip code back, and let the launcher have it at this time.
    SkipPassedOn(u64),
    /// From the keeper, to the request of this number.
    Answered(usize, Answer),
    /// The rank has left processes behind. This comes before its `Ended`.
    KeeperStays,
    /// Nothing of the rank is left for its keeper to end.
    KeeperLeft,
}

impl Note {
    /// rankshim dies of a rank's signal, and a number that is no signal could leave it with code 0.
    fn is_possible(&self) -> bool {
        match self {
            Self::Ended(End { status: Exit::Signal(signal), .. }) => {
                (1..=libc::SIGRTMAX()).contains(signal)
            }
            _ => true,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// Unknown under a launcher whose variables we do not know, as is `size`.
    pub rank: Option<usize>,
    pub size: Option<usize>,
    pub host: String,
}

#[derive(Serialize, Deserialize)]
pub struct End {
    pub status: Exit,
    pub at: u64,
    /// The launcher had signalled it to end.
    pub by_launcher: bool,
    pub out_of_memory: bool,
    /// Why the program could not be started.
    pub not_started: Option<String>,
}

/// One rank, as far as its watcher told.
pub struct Life {
    pub place: Place,
    /// The file of its notes.
    file: PathBuf,
    /// `None` while it runs, or if the launcher killed the watcher too.
    pub end: Option<End>,
    pub skip_passed_on_at: Option<u64>,
    /// Its keeper's latest, with the number of the request.
    pub(super) answer: Option<(usize, Answer)>,
    pub has_keeper_left: bool,
}

impl Life {
    /// Where its watcher keeps a file of some `kind`.
    pub fn path(&self, kind: &str) -> PathBuf {
        self.file.with_extension(kind)
    }

    /// For a record, if this rank's `end` was the first to go wrong.
    pub fn as_first_failure(&self, end: &End) -> FirstFailure {
        let (exit_code, signal) = end.status.code_and_signal();
        FirstFailure { rank: self.place.rank, host: self.place.host.clone(), exit_code, signal }
    }

    /// The same rank, with none of its notes read yet.
    pub fn unread(&self) -> Self {
        Self::new(self.place.clone(), self.file.clone())
    }

    fn new(place: Place, file: PathBuf) -> Self {
        Self {
            place,
            file,
            end: None,
            skip_passed_on_at: None,
            answer: None,
            has_keeper_left: false,
        }
    }

    pub(super) fn read_again(&mut self) {
        if let Some(life) = Self::read(self.file.clone()) {
            *self = life;
        }
    }

    pub(super) fn read(file: PathBuf) -> Option<Self> {
        let (text, _) = lines::read(&file).ok()?;
        Self::from_notes(&text, file)
    }

    /// `None` unless they begin with the rank's start.
    pub fn from_notes(text: &[u8], file: PathBuf) -> Option<Self> {
        let mut notes = lines::messages(text).filter(Note::is_possible);
        let Some(Note::Started(place)) = notes.next() else { return None };
        let mut life = Self::new(place, file);
        let mut keeper_stays = false;
        for note in notes {
            match note {
                Note::Started(_) => {}
                Note::Ended(mut end) => {
                    // Its keeper did what the launcher had failed to do.
                    end.by_launcher |= matches!(life.answer, Some((_, Answer::Sweeping(_))));
                    life.end = Some(end);
                    life.has_keeper_left |= !keeper_stays;
                }
                Note::SkipPassedOn(at) => life.skip_passed_on_at = Some(at),
                Note::Answered(request, answer) => life.answer = Some((request, answer)),
                Note::KeeperStays => keeper_stays = true,
                Note::KeeperLeft => life.has_keeper_left = true,
            }
        }
        Some(life)
    }
}
