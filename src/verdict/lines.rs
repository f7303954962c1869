//! Cutting a stream into whole lines, whatever the reads that it came in.

/// A longer line is handed over in pieces.
const LONGEST_LINE: usize = 1 << 20;
/// The pieces overlap, so that a match shorter than this is never cut in two.
const OVERLAP: usize = 4096;

#[derive(Default)]
pub struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// Calls `inspect` with each run of lines that `bytes` completes.
    pub fn feed(&mut self, mut bytes: &[u8], mut inspect: impl FnMut(&[u8])) {
        if !self.unfinished.is_empty() {
            let line_end = memchr::memchr(b'\n', bytes).map(|newline| newline + 1);
            let rest_of_line;
            (rest_of_line, bytes) = bytes.split_at(line_end.unwrap_or(bytes.len()));
            self.unfinished.extend(rest_of_line);
            if line_end.is_some() {
                self.finish(&mut inspect);
            }
        }
        let (whole, start_of_line) =
            bytes.split_at(memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1));
        if !whole.is_empty() {
            inspect(whole);
        }
        self.unfinished.extend(start_of_line);
        if self.unfinished.len() > LONGEST_LINE {
            inspect(&self.unfinished);
            self.unfinished.drain(..self.unfinished.len() - OVERLAP);
        }
    }

    /// Calls `inspect` with a last line that lacks its newline.
    pub fn finish(&mut self, mut inspect: impl FnMut(&[u8])) {
        if !self.unfinished.is_empty() {
            inspect(&self.unfinished);
            self.unfinished.clear();
        }
    }
}
