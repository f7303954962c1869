//! A far rank's keeper: a second process, which does there what the watchdog does here.
//!
//! Hydra ends a rank by killing its whole group, watcher and all. So the keeper, which is the rank's
//! parent, leaves that group, and as a subreaper it loses no descendant of the rank. It answers for
//! them in a hang report, and ends those that outlive the job. It goes when the last of them has.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, getpid, getppid, set_child_subreaper, setpgid, setsid};

use super::inbox::{Inbox, Job};
use super::runner::{Runner, Start};
use super::stack_slot;
use crate::base::channel::Channel;
use crate::base::exit::Exit;
use crate::base::sys::{self, Sender};
use crate::process::{self, LEFTOVER_GRACE, table};
use crate::roster::{Answer, Note, Request, StackLine};
use crate::supervise::hang::sight;
use crate::supervise::hang::stacks::Care;

/// Between looks at a debugger that is taking the rank's stack.
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// How the rank ended, or the system's number for why it did not start.
type Word = Result<Exit, i32>;

/// The watcher's view of its keeper.
pub struct Keeper {
    pid: Pid,
    channel: Channel<Word, ()>,
}

impl Keeper {
    /// `signals` is the watcher's descriptor, which gives the keeper its own after the fork.
    pub fn start(start: &Start, signals: &OwnedFd) -> io::Result<Self> {
        let (our_end, its_end) = UnixStream::pair()?;
        let inbox = Inbox::new(start.entry, getppid());
        let Some(pid) = sys::fork()? else {
            drop(our_end);
            keep(start, signals, Channel::new(its_end), inbox);
            sys::exit(0)
        };
        Ok(Self { pid, channel: Channel::new(our_end) })
    }

    /// A signal that the watcher sends to this process goes on to the rank.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn ending(&mut self) -> Option<io::Result<Exit>> {
        match self.channel.receive() {
            Some(Ok(word)) => Some(word.map_err(io::Error::from_raw_os_error)),
            // The rank dies with its parent.
            _ => self.channel.is_closed().then_some(Ok(Exit::Signal(libc::SIGKILL))),
        }
    }
}

impl AsFd for Keeper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// The whole life of the keeper.
fn keep(start: &Start, signals: &OwnedFd, watcher: Channel<(), Word>, inbox: Inbox) {
    let mut keeping = Keeping { start, signals, watcher, runner: None, status: None };
    match start_rank(start) {
        Ok(runner) => {
            keeping.runner = Some(runner);
            keeping.serve(inbox);
        }
        Err(cause) => keeping.watcher.send(&Err(cause.raw_os_error().unwrap_or(libc::EINVAL))),
    }
    keeping.note(&Note::KeeperLeft);
}

/// Starts the rank in the watcher's group and session, and leaves both.
fn start_rank(start: &Start) -> io::Result<Runner> {
    let _ = set_child_subreaper(Some(getpid()));
    // A group whose leader is outside our container has no id here, and cannot be rejoined.
    let group = sys::process_group();
    if group.is_some() {
        setpgid(None, None)?;
    }
    let runner = Runner::start(start, group)?;
    // A parent in its session would let Ctrl-Z stop the rank for good. No group's leader may leave.
    if group.is_some() {
        let _ = setpgid(None, group);
    }
    // That fails if the runner's tracer is still in the group that we made.
    if setsid().is_err() {
        let _ = setpgid(None, None);
    }
    // Hydra waits for a rank's streams and its PMI descriptor to close.
    process::close_standard_streams();
    process::close_inherited_descriptors();
    Ok(runner)
}

struct Keeping<'a> {
    start: &'a Start<'a>,
    signals: &'a OwnedFd,
    watcher: Channel<(), Word>,
    /// While the rank lives.
    runner: Option<Runner>,
    /// Once it has ended.
    status: Option<Exit>,
}

impl Keeping<'_> {
    /// Returns once nothing of the rank is left, or what is left is to be kept.
    fn serve(&mut self, mut inbox: Inbox) {
        while self.runner.is_some() || process::has_children() {
            self.wait(inbox.next_look);
            let (requests, job) = inbox.look(self.runner.is_some());
            for (number, request) in requests {
                match request {
                    Request::RollCall => self.answer(number, Answer::Alive(sight::descendants())),
                    Request::Stack { program, interrupt_nothing, budget_ms } => {
                        let care =
                            if interrupt_nothing { Care::InterruptNothing } else { Care::None };
                        let stack = self.stack(&program, care, Duration::from_millis(budget_ms));
                        self.answer(number, Answer::Stack(stack));
                    }
                    Request::Signal(signal) => self.signal_rank(signal),
                    Request::Sweep => {
                        self.answer(number, Answer::Sweeping(sight::descendants()));
                        return self.sweep();
                    }
                }
            }
            if job == Job::Over {
                // No word came that the test failed, so the rank's own ending decides.
                let is_kept = self.start.brief.keep_children && self.status == Some(Exit::SUCCESS);
                return if !is_kept {
                    self.sweep()
                };
            }
        }
    }

    /// Waits for anything to happen, and sees to the rank meanwhile.
    fn wait(&mut self, until: Instant) {
        let mut fds = vec![PollFd::new(self.signals, PollFlags::IN)];
        if !self.watcher.is_closed() {
            fds.push(PollFd::new(&self.watcher, PollFlags::IN));
        }
        fds.extend(self.runner.iter().flat_map(Runner::interests));
        process::poll(&mut fds, Some(until));

        while let Some((signal, sender)) = sys::read_signal(self.signals.as_fd()) {
            if matches!(sender, Sender::Process(pid @ Some(_)) if pid == getppid()) {
                self.signal_rank(signal);
            }
        }
        // A launcher that kills its child means to kill the rank.
        if self.watcher.receive().is_none() && self.watcher.is_closed() {
            self.signal_rank(libc::SIGKILL);
        }
        self.reap();
    }

    fn signal_rank(&self, signal: i32) {
        if let Some(runner) = &self.runner {
            sys::send_signal(runner.pid, signal);
        }
    }

    fn reap(&mut self) {
        let Some(runner) = &mut self.runner else { return process::reap_children() };
        let Some(status) = runner.step() else { return };
        (self.runner, self.status) = (None, Some(status));
        process::reap_children();
        if process::has_children() {
            self.note(&Note::KeeperStays);
        }
        self.watcher.send(&Ok(status));
    }

    fn stack(&mut self, program: &str, care: Care, budget: Duration) -> Option<StackLine> {
        let deadline = Instant::now() + budget;
        let folder = &self.start.brief.folder;
        let mut pause = || {
            self.wait(Instant::now() + LOOK_EVERY);
            self.runner.is_some()
        };
        let _slot = loop {
            match stack_slot::take(folder) {
                Ok(None) if Instant::now() < deadline && pause() => {}
                Ok(None) => return Some(StackLine::Failed("no time was left for it".into())),
                taken => break taken,
            }
        };
        sight::stack_of_program(program, care, deadline, pause)
    }

    fn sweep(&mut self) {
        for process in table::live_descendants() {
            process.ask_to_end();
        }
        let kill_at = Instant::now() + LEFTOVER_GRACE;
        while process::has_children() && Instant::now() < kill_at {
            self.wait(kill_at);
        }
        process::kill_children(&[]);
    }

    fn answer(&self, request: usize, answer: Answer) {
        self.note(&Note::Answered(request, answer));
    }

    fn note(&self, note: &Note) {
        if let Some(entry) = self.start.entry {
            entry.add(note);
        }
    }
}
