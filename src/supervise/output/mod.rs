//! The test's output on its way to the log, to our own streams and past the output rules.

mod backlog;
mod bulk;
mod outlet;
mod pty;
mod stream;

use std::fmt::Display;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Stat, fstat};
use rustix::pipe::fcntl_setpipe_size;
use rustix::stdio::{stderr, stdout};

use crate::base::console;
use crate::plan::{OutputRules, Plan};
use crate::process::table;
use crate::record::files::Files;
use crate::record::log::Log;
use crate::verdict::{Findings, Lines};
use bulk::{Bulk, PIPE_SIZE};
use outlet::{Kind, Outlet};
use stream::{Event, Source, Stream};

/// After this much output, a writer of small pieces gets a larger pipe and a moment to fill it,
/// since waking us for each piece would slow it more than the writing does.
const CHATTY: usize = 64 << 10;
const GATHERING: Duration = Duration::from_micros(200);
/// A pipe that holds this much has a fast writer. Only then are the large pipes set up, because
/// they count against a limit that all of a user's processes share.
const HEAVY: usize = 64 << 10;
/// What a bulk copy leaves for an ordinary read, so that we always see how the output ends.
const LEFT_TO_READ: usize = 4096;
/// Small enough to stay in the CPU's cache between the read and the writes.
const READ_SIZE: usize = 128 << 10;

pub struct Tee<'a> {
    /// Standard output and error, or one stream for both where they lead to the same file, since
    /// only a shared pipe keeps their order. Our own lines go to the last.
    streams: Vec<Stream<'a>>,
    pub log: Log,
    /// `None` if no rule looks at the output.
    rules: Option<&'a OutputRules<'a>>,
    buffer: Vec<u8>,
    bulk: Option<Bulk>,
    pub findings: Findings,
}

impl<'a> Tee<'a> {
    pub fn new(files: &'a Files, plan: &'a Plan, held: bool) -> Self {
        let rules = plan.watches_output().then_some(&plan.output);
        Self { rules, ..Self::without_rules(files.spill_folder(), held) }
    }

    pub fn without_rules(spill_folder: Option<&'a Path>, held: bool) -> Self {
        let stream = |fd: BorrowedFd<'static>, stat: Option<Stat>| {
            let kind = stat.map_or(Kind::Other, |stat| Kind::of(fd, &stat));
            Stream::new(Outlet::new(fd, kind, held, spill_folder))
        };
        let identity = |stat: Option<Stat>| stat.map(|stat| (stat.st_dev, stat.st_ino));
        let (out, err) = (fstat(stdout()).ok(), fstat(stderr()).ok());
        let streams = if identity(out) == identity(err) {
            vec![stream(stdout(), out)]
        } else {
            vec![stream(stdout(), out), stream(stderr(), err)]
        };
        let (log, findings) = (Log::default(), Findings::default());
        Self { streams, log, rules: None, buffer: Vec::new(), bulk: None, findings }
    }

    /// Opens what the test writes to: the first is its stdout and the last its stderr. Call this
    /// before leaving the caller's process group.
    pub fn connect(&mut self) -> io::Result<Vec<OwnedFd>> {
        self.streams.iter_mut().map(Stream::connect).collect()
    }

    /// What to poll for; [`Self::serve`] takes the results in the same order.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.streams.iter().flat_map(Stream::interests).flatten().map(|(_, fd)| fd)
    }

    /// Returns whether a reader that was behind has moved on.
    pub fn serve(&mut self, results: &mut impl Iterator<Item = PollFlags>) -> bool {
        let mut moved = false;
        for index in 0..self.streams.len() {
            let polled = self.streams[index].interests().map(|interest| Some(interest?.0));
            for (event, result) in polled.into_iter().flatten().zip(&mut *results) {
                let stream = &mut self.streams[index];
                match (event, &mut stream.source) {
                    _ if result.is_empty() => {}
                    (Event::RoomInOutlet, _) => moved |= stream.outlet.catch_up(),
                    (Event::PtySyncDue, Source::Pty(pty)) => pty.sync(),
                    (Event::Output, Source::Pipe(_)) if !result.contains(PollFlags::IN) => {
                        stream.source = Source::Closed;
                    }
                    _ => drop(self.copy_some(index)),
                }
            }
        }
        self.report_trouble();
        moved
    }

    /// Takes what the test has written by now, and no more: a descendant may never stop writing.
    pub fn drain(&mut self) {
        for index in 0..self.streams.len() {
            if matches!(self.streams[index].source, Source::Pty(_)) {
                self.copy_some(index);
            }
            let mut left = self.streams[index].length_in_pipe();
            while left > 0 {
                left = left.saturating_sub(self.copy_some(index).max(1));
            }
            if let Some(rules) = self.rules {
                self.streams[index].lines.finish(|lines| self.findings.inspect(lines, rules));
            }
        }
        self.report_trouble();
    }

    /// Passes on some output, and says how much. It blocks if the source is a pipe that is empty.
    fn copy_some(&mut self, index: usize) -> usize {
        if self.buffer.is_empty() {
            self.buffer = vec![0; READ_SIZE];
        }
        let in_bulk = if self.streams[index].is_heavy { self.copy_in_bulk(index) } else { 0 };
        let Self { streams, log, buffer, findings, rules, .. } = self;
        let stream = &mut streams[index];
        let room = &mut buffer[..if in_bulk > 0 { LEFT_TO_READ } else { READ_SIZE }];
        let length @ 1.. = stream.read(room) else { return in_bulk };
        let bytes = &room[..length];
        log.write(bytes);
        stream.outlet.send(bytes);
        stream.is_mid_line = !bytes.ends_with(b"\n");
        findings.keep_tail(bytes);
        if let Some(rules) = rules {
            stream.lines.feed(bytes, |lines| findings.inspect(lines, rules));
        }
        let was_chatty = stream.length >= CHATTY;
        stream.length = stream.length.saturating_add(length);
        let Source::Pipe(pipe) = &stream.source else { return length };
        if length >= HEAVY && !stream.is_heavy {
            let _ = fcntl_setpipe_size(pipe, PIPE_SIZE);
            stream.is_heavy = true;
            self.bulk = self.bulk.take().or_else(|| Bulk::new().ok());
        } else if stream.length >= CHATTY && !was_chatty {
            let _ = fcntl_setpipe_size(pipe, 2 * READ_SIZE);
        } else if was_chatty && in_bulk + length < HEAVY / 2 {
            std::thread::sleep(GATHERING);
        }
        in_bulk + length
    }

    fn copy_in_bulk(&mut self, index: usize) -> usize {
        let waiting = self.streams[index].length_in_pipe().min(PIPE_SIZE);
        let Self { streams, log, buffer, findings, rules, bulk } = self;
        let Stream { source, outlet, lines, .. } = &mut streams[index];
        let (Some(bulk), Source::Pipe(pipe), HEAVY..) = (bulk, source, waiting) else { return 0 };
        let length = bulk.load(pipe, waiting - LEFT_TO_READ);
        bulk.deliver(log, false, buffer, |log, splice| log.directly(length, splice), Log::write);
        bulk.deliver(
            outlet,
            rules.is_none(),
            buffer,
            |outlet, splice| outlet.directly(splice),
            Outlet::send,
        );
        if let Some(rules) = rules {
            let inspect = |lines: &mut Lines, bytes: &[u8]| {
                lines.feed(bytes, |block| findings.inspect(block, rules))
            };
            bulk.deliver(lines, true, buffer, |_, _| None, inspect);
        }
        length
    }

    /// Brings the log to its final form, and says where it is.
    pub fn settle_log(&mut self) -> Option<std::path::PathBuf> {
        let path = self.log.settle();
        self.report_trouble();
        path
    }

    fn report_trouble(&mut self) {
        if let Some(warning) = table::take_warning() {
            self.show_and_log_line(format_args!("rankshim: warning: {warning}"));
        }
        if let Some(cause) = self.log.take_trouble() {
            self.show_line(format_args!("rankshim: warning: the log is cut short: {cause}"));
        }
        for index in 0..self.streams.len() {
            if let Some(cause) = self.streams[index].outlet.take_trouble() {
                self.show_line(format_args!("rankshim: warning: the output is cut short: {cause}"));
            }
        }
    }

    /// A line of ours on stderr, after the output so far.
    pub fn show_line(&mut self, line: impl Display) {
        self.send_own(&console::own_line(line));
    }

    fn send_own(&mut self, text: &str) {
        let Some(stream) = self.streams.last_mut() else { return };
        let break_first = if std::mem::take(&mut stream.is_mid_line) { "\n" } else { "" };
        stream.outlet.send(format!("{break_first}{text}").as_bytes());
    }

    /// As `show_line`, and in the log too.
    pub fn show_and_log_line(&mut self, line: impl Display) {
        self.log.write_line(&line);
        self.show_line(line);
    }

    /// As `show_and_log_line`, for text of the test's, in which no word may be changed.
    pub fn quote(&mut self, lines: &str) {
        self.log.write_line(lines);
        self.send_own(&format!("{lines}\n"));
    }

    pub fn release(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.outlet.release());
        self.report_trouble();
    }

    pub fn discard_held(&mut self) {
        for stream in self.streams.iter_mut().filter(|stream| stream.outlet.is_held()) {
            stream.outlet.discard_held();
            stream.is_mid_line = false;
        }
    }

    /// From now on the output goes to the log alone.
    pub fn close_outlets(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.outlet.close());
    }

    /// Grows whenever output arrives.
    pub fn bytes_read(&self) -> usize {
        self.streams.iter().map(|stream| stream.length).sum()
    }

    pub fn is_behind(&self) -> bool {
        self.streams.iter().any(|stream| stream.outlet.fd_if_behind().is_some())
    }

    /// Whether output is left unread because a reader is too far behind, so that its writers wait.
    pub fn is_waiting_for_reader(&self) -> bool {
        self.streams.iter().any(|stream| stream.has_writers() && stream.outlet.is_full())
    }

    pub fn has_writers(&self) -> bool {
        self.streams.iter().any(Stream::has_writers)
    }
}
