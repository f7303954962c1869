//! `--max-log`: a log that outgrows it keeps its start and its end.
//!
//! The first half of the limit stays. Whenever the second half is full, its last part is moved to
//! its beginning, behind a line that says how much is gone. So the file is a readable log at any
//! moment, and nothing waits in memory to be lost to a kill.

use std::io;

use super::written::Written;

/// The end passes through memory when it is moved.
const LONGEST_MOVED_END: u64 = 4 << 20;
/// How far a cut may shift so as to fall between two lines.
const LONGEST_SHIFT: u64 = 4096;

pub struct Limit {
    size: u64,
    gap: Option<Gap>,
}

/// Where output was dropped.
struct Gap {
    at: u64,
    is_mid_line: bool,
    dropped: u64,
    /// Where the output goes on, after the notice.
    resumes_at: u64,
}

impl Limit {
    pub fn new(size: u64) -> Self {
        Self { size, gap: None }
    }

    /// For a new file.
    pub fn start_over(&mut self) {
        self.gap = None;
    }

    pub fn has_room(&self, file: &Written, length: usize) -> bool {
        file.length() + length as u64 <= self.size
    }

    pub fn append(&mut self, file: &mut Written, bytes: &[u8]) -> io::Result<()> {
        if self.has_room(file, bytes.len()) {
            return file.append(bytes);
        }
        let room = self.size.saturating_sub(file.length()) as usize;
        let (fitting, excess) = bytes.split_at(room);
        file.append(fitting)?;
        let mut gap = match self.gap.take() {
            Some(gap) => gap,
            None => self.place_gap(file)?,
        };
        let end = self.end_to_keep(file, excess)?;
        gap.dropped += file.length() - gap.resumes_at + excess.len() as u64 - end.len() as u64;
        let notice = format!(
            "{}# rankshim: dropped {} bytes here, as the log is over --max-log\n",
            if gap.is_mid_line { "\n" } else { "" },
            gap.dropped
        );
        gap.resumes_at = gap.at + notice.len() as u64;
        file.replace_end(self.gap.insert(gap).at, &[notice.as_bytes(), &end].concat())
    }

    fn shift(&self) -> u64 {
        LONGEST_SHIFT.min(self.size / 8)
    }

    fn place_gap(&self, file: &Written) -> io::Result<Gap> {
        let earliest = self.size / 2 - self.shift();
        let nearby = file.read(earliest, self.shift() as usize)?;
        let line_end = memchr::memrchr(b'\n', &nearby);
        let at = earliest + line_end.map_or(nearby.len(), |newline| newline + 1) as u64;
        Ok(Gap { at, is_mid_line: line_end.is_none(), dropped: 0, resumes_at: at })
    }

    /// The last of the output, of which `excess` is not in the file.
    fn end_to_keep(&self, file: &Written, excess: &[u8]) -> io::Result<Vec<u8>> {
        let wanted = LONGEST_MOVED_END.min(self.size / 4) as usize;
        let from_file = wanted.saturating_sub(excess.len());
        let mut end = file.read(file.length() - from_file as u64, from_file)?;
        end.extend(&excess[excess.len().saturating_sub(wanted)..]);
        if let Some(newline) = memchr::memchr(b'\n', &end[..self.shift() as usize]) {
            end.drain(..=newline);
        }
        Ok(end)
    }
}
