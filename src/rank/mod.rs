//! The rank watcher's process, which the launcher starts in place of each rank.
//!
//! A launcher's exit code is hearsay: it may be 0 after ranks were killed, or one rank's skip code
//! over another's failure. The watcher starts the rank as the launcher would have, notes in the
//! roster how it ended, and then ends in the same way.

mod inbox;
mod keeper;
mod program;
mod runner;
mod stack_slot;
mod watcher;

use std::ffi::OsString;
use std::io::{self, Write};

use crate::base::error::{Error, Result};
use crate::base::exit::Exit;
use crate::roster::{Brief, shim};

/// `words` follow [`Brief::FLAG`].
pub fn watch(words: &[OsString]) -> Result<Exit> {
    if matches!(words, [only] if only == shim::CHECK) {
        let written = io::stdout().write_all(&shim::repairs()).and_then(|()| io::stdout().flush());
        return Ok(Exit::success_if(written.is_ok()));
    }
    shim::repair_environment();
    let misused = || Error::Usage(format!("{} is for rankshim's own use", Brief::FLAG));
    let [folder, settings, command @ ..] = words else { return Err(misused()) };
    let brief =
        Brief::read(folder, settings).filter(|_| !command.is_empty()).ok_or_else(misused)?;
    watcher::watch(&brief, command).map_err(|cause| Error::io("watch", &command[0], cause))
}
