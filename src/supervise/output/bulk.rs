//! Copying heavy output inside the kernel, with `splice` and `tee`.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::BorrowedFd;

use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice, tee};

pub const PIPE_SIZE: usize = 1 << 20;

/// Two pipes of our own. The test's pipe is locked while it is copied from, so its pages are first
/// moved here, which costs nothing and lets the test write on.
pub struct Bulk {
    batch: (PipeReader, PipeWriter),
    copy: (PipeReader, PipeWriter),
    length: usize,
}

/// A call that moves part of a batch to a descriptor, and says how much.
pub type Splice<'a> = &'a dyn Fn(BorrowedFd) -> usize;

impl Bulk {
    pub fn new() -> io::Result<Self> {
        let pipe = || {
            let ends = io::pipe()?;
            fcntl_setpipe_size(&ends.0, PIPE_SIZE)?;
            Ok::<_, io::Error>(ends)
        };
        Ok(Self { batch: pipe()?, copy: pipe()?, length: 0 })
    }

    /// Starts a batch of up to `most` bytes, and returns its length.
    pub fn load(&mut self, source: &PipeReader, most: usize) -> usize {
        self.length =
            splice(source, None, &self.batch.1, None, most, SpliceFlags::NONBLOCK).unwrap_or(0);
        self.length
    }

    /// Copies the batch to one destination. `by_splice` may move some or all of it in the kernel,
    /// and `by_write` gets the rest through `buffer`. The last destination empties the batch.
    pub fn deliver<T>(
        &self,
        to: &mut T,
        is_last: bool,
        buffer: &mut [u8],
        by_splice: impl FnOnce(&mut T, Splice) -> Option<usize>,
        mut by_write: impl FnMut(&mut T, &[u8]),
    ) {
        // The two pipes are the same size and `copy` is empty, so the whole batch fits.
        let duplicate =
            || tee(&self.batch.0, &self.copy.1, self.length, SpliceFlags::NONBLOCK).unwrap_or(0);
        let (mut pipe, length) =
            if is_last { (&self.batch.0, self.length) } else { (&self.copy.0, duplicate()) };
        let splice_all = |fd: BorrowedFd| {
            let mut moved = 0;
            // It fails on a file opened for appending, for one; `by_write` then takes over.
            while moved < length
                && let Ok(more @ 1..) =
                    splice(pipe, None, fd, None, length - moved, SpliceFlags::empty())
            {
                moved += more;
            }
            moved
        };
        let mut left = length - by_splice(to, &splice_all).unwrap_or(0);
        while left > 0
            && let Ok(read @ 1..) = pipe.read(buffer)
        {
            by_write(to, &buffer[..read]);
            left -= read;
        }
    }
}
