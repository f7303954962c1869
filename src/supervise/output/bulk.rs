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

    /// Offers the batch to `take`, which may splice it somewhere, and hands what that leaves to
    /// `rest`, by way of `buffer`. The `last` taker uses the batch up.
    pub fn pour<T>(
        &self,
        to: &mut T,
        last: bool,
        buffer: &mut [u8],
        take: impl FnOnce(&mut T, Splice) -> Option<usize>,
        mut rest: impl FnMut(&mut T, &[u8]),
    ) {
        // The two pipes are the same size and `copy` is empty, so the whole batch fits.
        let duplicate =
            || tee(&self.batch.0, &self.copy.1, self.length, SpliceFlags::NONBLOCK).unwrap_or(0);
        let (mut pipe, length) =
            if last { (&self.batch.0, self.length) } else { (&self.copy.0, duplicate()) };
        let splice_all = |fd: BorrowedFd| {
            let mut moved = 0;
            // It fails on a file opened for appending, for one; `rest` then takes over.
            while moved < length
                && let Ok(more @ 1..) =
                    splice(pipe, None, fd, None, length - moved, SpliceFlags::empty())
            {
                moved += more;
            }
            moved
        };
        let mut left = length - take(to, &splice_all).unwrap_or(0);
        while left > 0
            && let Ok(read @ 1..) = pipe.read(buffer)
        {
            rest(to, &buffer[..read]);
            left -= read;
        }
    }
}
