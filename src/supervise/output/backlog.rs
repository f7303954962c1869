//! Output that has yet to be shown: a queue of bytes that moves to disk as it grows.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const MOST_IN_MEMORY: usize = 256 << 10;
/// The queue is spread over files of this size, so that each can be freed once it is not needed.
const FILE_SIZE: u64 = 8 << 20;
const READ_SIZE: u64 = 64 << 10;

pub struct Backlog<'a> {
    folder: Option<&'a Path>,
    /// The older bytes, oldest first.
    files: VecDeque<Spill>,
    newest: Vec<u8>,
    length: u64,
    gap: Option<Gap>,
}

/// An unnamed file, of which the bytes from `start` to `end` are still in the queue.
struct Spill {
    file: File,
    start: u64,
    end: u64,
}

/// Where bytes were dropped.
struct Gap {
    files_before: usize,
    length: u64,
}

impl<'a> Backlog<'a> {
    /// `folder` is preferred to /tmp, which is often memory.
    pub fn new(folder: Option<&'a Path>) -> Self {
        Self { folder, files: VecDeque::new(), newest: Vec::new(), length: 0, gap: None }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Whether the disk has refused what should not stay in memory.
    pub fn is_out_of_room(&self) -> bool {
        self.newest.len() > MOST_IN_MEMORY
    }

    /// Never loses `bytes`; the caller must stop adding once we are [out of room](Self::is_out_of_room).
    pub fn push(&mut self, bytes: &[u8]) {
        self.newest.extend(bytes);
        self.length += bytes.len() as u64;
        if self.newest.len() > MOST_IN_MEMORY && self.spill().is_ok() {
            self.newest.clear();
        }
    }

    fn spill(&mut self) -> io::Result<()> {
        if let Some(last) = self.files.back_mut().filter(|last| last.end < FILE_SIZE) {
            return last.append(&self.newest);
        }
        let in_folder = self.folder.and_then(|folder| tempfile::tempfile_in(folder).ok());
        let file = in_folder.map_or_else(tempfile::tempfile, Ok)?;
        let mut spill = Spill { file, start: 0, end: 0 };
        spill.append(&self.newest)?;
        self.files.push_back(spill);
        Ok(())
    }

    /// Some of the oldest bytes, which stay in the queue.
    pub fn peek(&self) -> io::Result<Vec<u8>> {
        let Some(first) = self.files.front() else {
            return Ok(self.newest[..self.newest.len().min(READ_SIZE as usize)].into());
        };
        let mut bytes = vec![0; READ_SIZE.min(first.end - first.start) as usize];
        first.file.read_exact_at(&mut bytes, first.start)?;
        Ok(bytes)
    }

    /// Removes the first `length` of the bytes that [`Self::peek`] gave.
    pub fn consume(&mut self, length: usize) {
        self.length -= length as u64;
        match self.files.front_mut() {
            Some(first) => first.start += length as u64,
            None => drop(self.newest.drain(..length)),
        }
        self.files.pop_front_if(|first| first.start == first.end);
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.folder);
    }

    /// Drops from the middle until no more than `limit` is left. Nothing may be consumed before
    /// [`Self::mark_gap`] is called.
    pub fn drop_middle(&mut self, limit: u64) {
        while self.length > limit && self.files.len() > 2 {
            let middle = self.files.len() / 2;
            let gap = self.gap.get_or_insert(Gap { files_before: middle, length: 0 });
            let Some(dropped) = self.files.remove(gap.files_before) else { return };
            gap.length += dropped.end;
            self.length -= dropped.end;
        }
    }

    /// Puts a line in place of the bytes that were dropped, if any were, and gives their number.
    pub fn mark_gap(&mut self) -> Option<u64> {
        let gap = self.gap.take()?;
        let line = format!("\n[rankshim: {} bytes dropped here]\n", gap.length);
        if self.files[gap.files_before - 1].append(line.as_bytes()).is_ok() {
            self.length += line.len() as u64;
        }
        Some(gap.length)
    }
}

impl Spill {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.end)?;
        self.end += bytes.len() as u64;
        Ok(())
    }
}
