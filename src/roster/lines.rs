//! The form of the roster's files: a line of JSON for each message.
//!
//! Whatever else gets into a file or into the folder must cost no message, and hold up no reader.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::record::open_unfollowed;

/// In bytes. A larger file is not read.
const LARGEST: u64 = 16 << 20;

/// The newline before the message ends any line that was left unfinished.
pub fn append(mut file: File, message: &impl Serialize) -> io::Result<()> {
    let mut line = vec![b'\n'];
    serde_json::to_writer(&mut line, message)?;
    line.push(b'\n');
    file.write_all(&line)
}

/// The file's text, and when it last changed.
pub fn read(path: &Path) -> io::Result<(Vec<u8>, SystemTime)> {
    // It is opened anew each time, since only that makes NFS ask its server.
    let file = open_unfollowed(path, false)?;
    let metadata = file.metadata()?;
    if metadata.len() > LARGEST {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut text = Vec::with_capacity(metadata.len() as usize);
    file.take(metadata.len()).read_to_end(&mut text)?;
    Ok((text, metadata.modified()?))
}

/// A line that is cut short or damaged counts as unwritten.
pub fn messages<T: DeserializeOwned>(text: &[u8]) -> impl Iterator<Item = T> {
    let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    lines.filter_map(|line| serde_json::from_slice(line).ok())
}
