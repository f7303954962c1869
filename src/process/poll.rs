//! Waiting on files with a deadline.

use std::time::Instant;

use rustix::event::{PollFd, Timespec};

/// Waits for one of `fds`, or until `deadline`. It may return early with none of them ready.
pub fn poll(fds: &mut [PollFd], deadline: Option<Instant>) {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let _ = rustix::event::poll(fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
}
