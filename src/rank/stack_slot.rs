//! Keeping the keepers of one host from all starting a debugger at once.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

/// gdb can take a gigabyte for one rank of a GPU program.
const SLOTS: usize = 8;

/// A slot is an abstract socket's name, which only this host knows and which is free again however
/// its holder ends. Nothing is read from it. `None` if all those of this roster are taken.
pub fn take(roster: &Path) -> io::Result<Option<UnixDatagram>> {
    for slot in 0..SLOTS {
        let name = format!("{}.{slot}", roster.file_name().unwrap_or_default().display());
        match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {}
            bound => return bound.map(Some),
        }
    }
    Ok(None)
}
