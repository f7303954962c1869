//! What a command line means: its launcher, executable, ranks, hosts and the ranks' variables.

mod binder;
mod complaint;
mod containers;
mod forward;
mod given_parameter;
mod grammar;
mod hosts;
mod inlets;
mod launch;
mod launcher_call;
mod launchers;
mod line;
mod listing;
mod never_ran;
mod open_mpi;
mod options;
mod parameters;
mod python_size;
pub mod rank;
mod read;
mod recognise;
mod shell;
mod size;
mod tables;
mod unwrap;
mod watch;
mod word;
mod wrappers;

pub use complaint::Complaint;
pub use hosts::{Allocation, sum};
pub use launchers::Launcher;
pub use line::Command;
pub use open_mpi::Separation;
pub(crate) use shell::is_shell;
pub use watch::Watchable;
