//! A log's file, with enough memory of what we wrote to notice another writer and to recover.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

const REMEMBERED_START: usize = 256 << 10;
const REMEMBERED_END: usize = 64;

pub struct Written {
    file: File,
    length: u64,
    /// A copy, kept only where the test may overwrite the file.
    start: Option<Vec<u8>>,
    /// Empty if we did not see the last bytes go in.
    end: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Intact,
    AppendedTo,
    Overwritten,
}

impl Written {
    pub fn new(file: File, keeps_copy: bool) -> Self {
        Self { file, length: 0, start: keeps_copy.then(Vec::new), end: Vec::new() }
    }

    pub fn resume(mut file: File) -> io::Result<Self> {
        Ok(Self { length: file.seek(SeekFrom::End(0))?, ..Self::new(file, false) })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn into_parts(self) -> (File, u64) {
        (self.file, self.length)
    }

    pub fn is_mid_line(&self) -> bool {
        self.end.last().is_some_and(|last| *last != b'\n')
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Err(cause) = self.file.write_all(bytes) {
            self.length = self.file.stream_position()?;
            self.end.clear();
            return Err(cause);
        }
        if let Some(start) = self.start.as_mut().filter(|start| start.len() as u64 == self.length) {
            start.extend(&bytes[..bytes.len().min(REMEMBERED_START - start.len())]);
        }
        self.end.extend(&bytes[bytes.len().saturating_sub(REMEMBERED_END)..]);
        self.end.drain(..self.end.len().saturating_sub(REMEMBERED_END));
        self.length += bytes.len() as u64;
        Ok(())
    }

    pub fn append_directly(&mut self, write: impl FnOnce(BorrowedFd) -> usize) -> usize {
        let added = write(self.file.as_fd());
        if added > 0 {
            self.length += added as u64;
            self.end.clear();
        }
        added
    }

    pub fn read(&self, from: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, from).map(|()| bytes)
    }

    /// Replaces all that follows `from`. The old end is cut off last, so that there is always one.
    pub fn replace_end(&mut self, from: u64, bytes: &[u8]) -> io::Result<()> {
        self.length = self.file.seek(SeekFrom::Start(from))?;
        self.start.iter_mut().for_each(|start| start.truncate(from as usize));
        self.end.clear();
        self.append(bytes).and(self.file.set_len(self.length))
    }

    pub fn state(&self) -> State {
        self.state_of(&self.file)
    }

    /// Whether `file` ends where and as ours should. One read tells both.
    pub fn state_of(&self, file: &File) -> State {
        let expected = self.end.len().max(1).min(self.length as usize);
        let mut buffer = [0; REMEMBERED_END + 1];
        let found = file.read_at(&mut buffer[..expected + 1], self.length - expected as u64);
        match found {
            Ok(found) if found < expected || !buffer.starts_with(&self.end) => State::Overwritten,
            Ok(found) if found > expected => State::AppendedTo,
            Ok(_) => State::Intact,
            Err(_) => State::Overwritten,
        }
    }

    /// Fills a new file with as much of the old one's content as can be had.
    pub fn recover(&mut self, old: &Self, state: State) -> io::Result<()> {
        if state != State::Overwritten {
            (&old.file).rewind()?;
            let copied = io::copy(&mut (&old.file).take(old.length), &mut self.file);
            self.length = self.file.stream_position()?;
            return copied.map(|_| (self.start, self.end) = (old.start.clone(), old.end.clone()));
        }
        self.append(old.start.as_deref().unwrap_or_default())?;
        match old.length - self.length {
            0 => Ok(()),
            lost => {
                let break_first = if self.is_mid_line() { "\n" } else { "" };
                let line =
                    format!("# rankshim: {lost} bytes were lost when the log was overwritten");
                self.append(format!("{break_first}{line}\n").as_bytes())
            }
        }
    }
}

/// Removes the first `length` bytes of a file.
pub fn remove_start(file: &File, length: u64) -> io::Result<()> {
    let (mut buffer, mut moved) = (vec![0; 64 << 10], 0);
    loop {
        match file.read_at(&mut buffer, length + moved)? {
            0 => return file.set_len(moved),
            read => {
                file.write_all_at(&buffer[..read], moved)?;
                moved += read as u64;
            }
        }
    }
}
