//! Starting processes so that none outlives us.

mod poll;
mod signals;
pub mod table;
mod tree;
mod watchdog;

use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};

use crate::base::sys;

pub use poll::poll;
pub use signals::{Cancellation, Order, Signals};
pub use tree::{KILL_PATIENCE, LEFTOVER_GRACE, Tree, has_children, kill_children, reap_children};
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

/// Puts `/dev/null` in their place, so that their readers do not wait for this process.
pub fn close_standard_streams() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
    }
}

/// All but the standard streams.
pub fn close_inherited_descriptors() {
    let numbers: Vec<i32> = match fs::read_dir("/proc/self/fd") {
        Ok(open) => open.flatten().filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect(),
        Err(_) => (0..libc::FD_SETSIZE as i32).collect(),
    };
    numbers.into_iter().for_each(sys::close_if_inherited);
}
