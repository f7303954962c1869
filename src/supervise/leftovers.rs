//! Telling whether what outlives the command is still passing on its output.
//!
//! After `exec > >(filter)`, a test's last lines are on their way when it exits. A leaked `sleep`
//! holds the same pipe open, and must not delay the result.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::events::LOOK_EVERY;
use crate::process::table::{self, Process};

/// How long after the command's exit its output is waited for.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How long the output may pause, once it has been seen to flow.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long a process that has printed nothing is waited for: once it sleeps, and while it is busy.
const IDLE_PATIENCE: Duration = Duration::from_millis(30);
const BUSY_PATIENCE: Duration = Duration::from_secs(1);

pub enum Flow {
    Going,
    /// Only these idle processes may be keeping a filter from the end of its input.
    HeldOpenBy(Vec<Process>),
    Stopped,
    /// It was still going when `PATIENCE` ran out.
    Endless,
}

pub struct Settling {
    pub next_look: Instant,
    began: Instant,
    /// When the output counts as stopped, if nothing more happens.
    quiet_at: Instant,
    /// Of the output at the last look. What came before the first is the command's own.
    length: Option<usize>,
    has_named_idlers: bool,
}

impl Settling {
    pub fn begin() -> Self {
        let now = Instant::now();
        let (next_look, quiet_at) = (now + LOOK_EVERY, now + IDLE_PATIENCE);
        Self { next_look, began: now, quiet_at, length: None, has_named_idlers: false }
    }

    /// Begins again, with output that is known to be flowing.
    pub fn resume() -> Self {
        Self { quiet_at: Instant::now() + LONGEST_PAUSE, ..Self::begin() }
    }

    /// `length` is that of all output so far. Children that `may_be_kept` may run for ever.
    pub fn look(&mut self, length: usize, may_be_kept: bool) -> Flow {
        let now = Instant::now();
        if now < self.next_look {
            return Flow::Going;
        }
        self.next_look = now + LOOK_EVERY;
        let leftovers = table::live_test_processes();
        let is_busy = now < self.began + BUSY_PATIENCE && leftovers.iter().any(Process::is_busy);
        let (filters, idlers) = split_off_filters(leftovers);
        let has_flowed = match self.length.replace(length) {
            Some(earlier) => length > earlier,
            None => may_be_kept && !filters.is_empty(),
        };
        if has_flowed {
            self.quiet_at = now + LONGEST_PAUSE;
        } else if is_busy {
            self.quiet_at = self.quiet_at.max(now + IDLE_PATIENCE);
        }

        let is_quiet = now >= self.quiet_at;
        if is_quiet && (filters.is_empty() || may_be_kept) {
            Flow::Stopped
        } else if now >= self.began + PATIENCE {
            Flow::Endless
        } else if is_quiet && !idlers.is_empty() && !self.has_named_idlers {
            self.has_named_idlers = true;
            Flow::HeldOpenBy(idlers)
        } else {
            Flow::Going
        }
    }
}

/// The processes that read a pipe which the test made, with their descendants; and the others.
fn split_off_filters(processes: Vec<Process>) -> (Vec<Process>, Vec<Process>) {
    let input_pipe = |input: PathBuf| {
        let input = input.metadata().ok()?;
        input.file_type().is_fifo().then(|| (input.dev(), input.ino()))
    };
    let inherited = input_pipe("/proc/self/fd/0".into());
    let (mut filters, mut others) = (Vec::<Process>::new(), Vec::new());
    // Parents come before their children.
    for process in processes {
        let is_filter = filters.iter().any(|filter| process.is_child_of(filter))
            || process
                .path("fd/0")
                .and_then(input_pipe)
                .is_some_and(|pipe| Some(pipe) != inherited);
        if is_filter { &mut filters } else { &mut others }.push(process);
    }
    (filters, others)
}
