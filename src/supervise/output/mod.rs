//! The test's output on its way to the log, to our own streams and past the output rules.

mod bulk;
mod outlet;

use std::fmt::Display;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, fstat};
use rustix::stdio::{stderr, stdout};

use crate::base::console;
use crate::plan::Plan;
use crate::record::files::Files;
use crate::record::log::Log;
use crate::verdict::{Findings, Lines};
use bulk::{Bulk, PIPE_SIZE};
use outlet::Outlet;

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

struct Stream<'a> {
    /// `None` once it has ended.
    pipe: Option<PipeReader>,
    outlet: Outlet<'a>,
    lines: Lines,
    length: usize,
    is_heavy: bool,
    is_mid_line: bool,
}

pub struct Tee<'a> {
    /// Standard output and error, or one stream for both where they lead to the same file, since
    /// only a shared pipe keeps their order. Our own lines go to the last.
    streams: Vec<Stream<'a>>,
    pub log: Log,
    plan: &'a Plan<'a>,
    buffer: Vec<u8>,
    bulk: Option<Bulk>,
    pub findings: Findings,
}

impl<'a> Tee<'a> {
    pub fn new(files: &'a Files, plan: &'a Plan, held: bool) -> Self {
        let [out, err] = [stdout(), stderr()].map(|fd| (fd, fstat(fd).ok()));
        let identity =
            |(_, stat): (_, Option<rustix::fs::Stat>)| stat.map(|stat| (stat.st_dev, stat.st_ino));
        let ends = if identity(out) == identity(err) { &[out][..] } else { &[out, err] };
        let streams = ends.iter().map(|(fd, stat)| {
            let is_file = stat.is_some_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
            let outlet = Outlet::new(*fd, is_file, held, files.spill_folder());
            Stream {
                pipe: None,
                outlet,
                lines: Lines::default(),
                length: 0,
                is_heavy: false,
                is_mid_line: false,
            }
        });
        let log = Log::default();
        Self {
            streams: streams.collect(),
            log,
            plan,
            buffer: Vec::new(),
            bulk: None,
            findings: Findings::default(),
        }
    }

    /// Opens the pipes. The first is for the test's stdout and the last for its stderr.
    pub fn connect(&mut self) -> io::Result<Vec<PipeWriter>> {
        let connect = |stream: &mut Stream| {
            let (reader, writer) = io::pipe()?;
            stream.pipe = Some(reader);
            Ok(writer)
        };
        self.streams.iter_mut().map(connect).collect()
    }

    /// What to poll for; [`Self::serve`] takes the results in the same order.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.streams.iter().flat_map(|stream| {
            let output = stream.pipe.as_ref().map(|pipe| PollFd::new(pipe, PollFlags::IN));
            let room =
                stream.outlet.fd_if_behind().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT));
            output.into_iter().chain(room)
        })
    }

    /// Returns whether a reader that was behind has moved on.
    pub fn serve(&mut self, events: &mut impl Iterator<Item = PollFlags>) -> bool {
        let mut moved = false;
        for index in 0..self.streams.len() {
            let stream = &mut self.streams[index];
            let output = stream.pipe.as_ref().and_then(|_| events.next()).filter(|e| !e.is_empty());
            if stream
                .outlet
                .fd_if_behind()
                .and_then(|_| events.next())
                .is_some_and(|e| !e.is_empty())
            {
                moved |= stream.outlet.catch_up();
            }
            match output {
                Some(event) if event.contains(PollFlags::IN) => drop(self.copy_some(index)),
                Some(_) => stream.pipe = None,
                None => {}
            }
        }
        self.report_trouble();
        moved
    }

    /// Takes what the pipes hold now, and no more: a descendant may never stop writing.
    pub fn drain(&mut self) {
        for index in 0..self.streams.len() {
            let mut waiting = self.unread_length(index);
            while waiting > 0 {
                waiting = waiting.saturating_sub(self.copy_some(index).max(1));
            }
            self.streams[index]
                .lines
                .finish(|lines| self.findings.inspect(lines, &self.plan.output));
        }
        self.report_trouble();
    }

    fn unread_length(&self, index: usize) -> usize {
        let pipe = self.streams[index].pipe.as_ref();
        pipe.and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0) as usize
    }

    /// Passes on some of what a pipe holds, and says how much. It blocks if the pipe is empty.
    fn copy_some(&mut self, index: usize) -> usize {
        if self.buffer.is_empty() {
            self.buffer = vec![0; READ_SIZE];
        }
        let in_bulk = if self.streams[index].is_heavy { self.copy_in_bulk(index) } else { 0 };
        let Self { streams, log, buffer, findings, plan, .. } = self;
        let stream = &mut streams[index];
        let room = &mut buffer[..if in_bulk > 0 { LEFT_TO_READ } else { READ_SIZE }];
        let Some(Ok(length @ 1..)) = stream.pipe.as_mut().map(|pipe| pipe.read(room)) else {
            return in_bulk;
        };
        let bytes = &room[..length];
        log.write(bytes);
        stream.outlet.send(bytes);
        stream.is_mid_line = !bytes.ends_with(b"\n");
        findings.keep_tail(bytes);
        if plan.watches_output() {
            stream.lines.feed(bytes, |lines| findings.inspect(lines, &plan.output));
        }
        let enlarge =
            |size| stream.pipe.as_ref().map(|pipe| rustix::pipe::fcntl_setpipe_size(pipe, size));
        let was_chatty = stream.length >= CHATTY;
        stream.length = stream.length.saturating_add(length);
        if length >= HEAVY && !stream.is_heavy {
            enlarge(PIPE_SIZE);
            stream.is_heavy = true;
            self.bulk = self.bulk.take().or_else(|| Bulk::new().ok());
        } else if stream.length >= CHATTY && !was_chatty {
            enlarge(2 * READ_SIZE);
        } else if was_chatty && in_bulk + length < HEAVY / 2 {
            std::thread::sleep(GATHERING);
        }
        in_bulk + length
    }

    fn copy_in_bulk(&mut self, index: usize) -> usize {
        let waiting = self.unread_length(index).min(PIPE_SIZE);
        let Self { streams, log, buffer, findings, plan, bulk } = self;
        let Stream { pipe, outlet, lines, .. } = &mut streams[index];
        let (Some(bulk), Some(pipe), HEAVY..) = (bulk, pipe, waiting) else { return 0 };
        let length = bulk.load(pipe, waiting - LEFT_TO_READ);
        let is_watched = plan.watches_output();
        bulk.deliver(log, false, buffer, |log, splice| log.directly(length, splice), Log::write);
        bulk.deliver(
            outlet,
            !is_watched,
            buffer,
            |outlet, splice| outlet.directly(splice),
            Outlet::send,
        );
        if is_watched {
            let inspect = |lines: &mut Lines, bytes: &[u8]| {
                lines.feed(bytes, |block| findings.inspect(block, &plan.output))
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
        let troubles = [
            ("the log", self.log.take_trouble()),
            ("the output", self.streams.iter_mut().find_map(|stream| stream.outlet.take_trouble())),
        ];
        for (what, cause) in troubles {
            if let Some(cause) = cause {
                self.say(format_args!("rankshim: warning: {what} is cut short: {cause}"));
            }
        }
    }

    /// A line of ours on stderr, after the output so far.
    pub fn say(&mut self, line: impl Display) {
        let Some(stream) = self.streams.last_mut() else { return };
        let break_first = if std::mem::take(&mut stream.is_mid_line) { "\n" } else { "" };
        stream.outlet.send(console::own_line(format_args!("{break_first}{line}")).as_bytes());
    }

    /// As `say`, and in the log too.
    pub fn announce(&mut self, line: impl Display) {
        self.log.write_line(&line);
        self.say(line);
    }

    pub fn release(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.outlet.release());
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
    pub fn length(&self) -> usize {
        self.streams.iter().map(|stream| stream.length).sum()
    }

    pub fn is_behind(&self) -> bool {
        self.streams.iter().any(|stream| stream.outlet.fd_if_behind().is_some())
    }

    pub fn has_writers(&self) -> bool {
        self.streams.iter().any(|stream| stream.pipe.is_some())
    }
}
