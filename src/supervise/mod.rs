//! The watchdog process: one launch of a command, seen through in one poll loop with no threads.

mod events;
pub mod hang;
mod launch;
mod leftovers;
mod life;
pub mod output;
mod phase;
pub mod post_mortem;
pub mod thread;

pub use launch::{Launch, Report};
