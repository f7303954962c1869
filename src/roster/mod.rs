//! How ranks' watchers and the watchdog reach each other: through a folder that both can see.
//!
//! Files work alike on this host and across a cluster's shared file system, need no port, and keep
//! what a watcher wrote even if its launcher kills it a moment later. Each watcher appends notes to
//! a file of its own, since NFS does not keep several writers' lines apart.

mod brief;
mod folder;
pub mod keepers;
mod lines;
mod notes;
mod requests;
pub mod shim;

pub use brief::{Brief, GtestLaunch};
pub use folder::{Entry, Roster};
pub use notes::{End, Life, Note, Place, now};
pub use requests::{Answer, HEARTBEAT, Request, Requests, Sighting, StackLine, look_period};
