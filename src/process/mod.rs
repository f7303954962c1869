//! Starting processes so that none outlives us.

mod poll;
mod signals;
pub mod table;
mod tree;
mod watchdog;

use std::fs::File;
use std::os::fd::IntoRawFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::stdio::{stderr, stdin, stdout};

pub use poll::poll;
pub use signals::{Cancellation, Order, Signals};
pub use tree::{KILL_PATIENCE, LEFTOVER_GRACE, Tree, has_children, kill_children};
pub use watchdog::{Front, Watchdog};

/// The first thing that `main` does.
pub fn prepare() {
    signals::prepare();
    // A closed standard stream would lend its number to the log.
    let mut streams =
        [stdin(), stdout(), stderr()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::empty()));
    poll(&mut streams, Some(Instant::now()));
    for _ in streams.iter().filter(|stream| stream.revents().contains(PollFlags::NVAL)) {
        let _ = File::options().read(true).write(true).open("/dev/null").map(File::into_raw_fd);
    }
}
