//! `--crash-stacks`: a process that traces the rank and all that it starts, to see each signal
//! before it takes effect. When this process exits, the kernel lets all of them go on untraced.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use libc::{PTRACE_EVENT_EXEC, PTRACE_EVENT_STOP, SIGCHLD, SIGTRAP};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{PTracer, Pid, WaitOptions, WaitStatus};
use rustix::process::{getpid, set_ptracer, setpgid, wait, waitpid};

use super::crash::{self, Crashes};
use super::frames;
use super::turn::Turn;
use crate::base::channel::Channel;
use crate::base::console;
use crate::base::sys::{self, SignalSet, Trace};
use crate::probe::elf::Elf;
use crate::process::{self, table};
use crate::roster::{Brief, Entry};
use crate::supervise::hang::stacks::LET_GO;
use crate::supervise::post_mortem::UNTRACED;

/// First 0 or the system's number for why tracing is refused, and last the time of a recent crash.
type Word = u64;

/// The runner's view of its tracer.
pub struct Tracer {
    pub pid: Pid,
    /// `None` once the tracer has been stopped.
    channel: Option<Channel<Word, ()>>,
    turn: Turn,
}

impl Tracer {
    /// The next process that we start is traced from its first instruction. The tracer closes its
    /// copies of `ends`.
    pub fn start(brief: &Brief, entry: Option<&Entry>, ends: &mut Vec<OwnedFd>) -> Option<Self> {
        let started = if !frames::has_tool() {
            Err("neither gdb nor eu-stack is installed".into())
        } else if !table::proc_is_ours() {
            Err("/proc is missing or is that of another PID namespace".into())
        } else {
            Self::fork(brief, entry, ends)
                .map_err(|cause| format!("cannot trace the test: {cause}"))
        };
        started.inspect_err(|cause| note_untraced(entry, cause)).ok()
    }

    fn fork(brief: &Brief, entry: Option<&Entry>, ends: &mut Vec<OwnedFd>) -> io::Result<Self> {
        let (our_end, its_end) = UnixStream::pair()?;
        let (runner, turn) = (getpid(), Turn::open(&brief.folder));
        let signals = SignalSet::of([SIGCHLD, LET_GO]).descriptor()?;
        let Some(pid) = sys::fork()? else {
            drop((our_end, std::mem::take(ends)));
            let (channel, crashes) = (Channel::new(its_end), Crashes::new(entry, &turn));
            Tracing { runner, entry, channel, signals, crashes }.run();
            sys::exit(0)
        };
        drop(its_end);
        // A keeper cannot start its own session while another process is in its group.
        let _ = setpgid(Some(pid), Some(pid));
        // Under Yama a child needs leave to trace its parent.
        let _ = set_ptracer(PTracer::ProcessID(pid));
        let mut channel = Channel::new(our_end);
        channel.send(&());
        let answer = next_message(&mut channel);
        let tracer = Self { pid, channel: Some(channel), turn };
        match answer.unwrap_or(libc::ESRCH as Word) {
            0 => Ok(tracer),
            refusal => Err(io::Error::from_raw_os_error(refusal as i32)),
        }
    }

    /// Ends the tracing. If a crash has just held the rank up, gives the time of that crash.
    pub fn stop(&mut self) -> Option<u64> {
        let mut channel = self.channel.take()?;
        channel.finish_sending();
        let crashed_at = next_message(&mut channel);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
        crashed_at
    }

    pub fn wait_for_other_ranks(self) {
        let give_up = Instant::now() + crash::LONGEST_HOLD;
        while !self.turn.try_to_take() && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The tracer's own state.
struct Tracing<'a> {
    runner: Pid,
    entry: Option<&'a Entry>,
    channel: Channel<(), Word>,
    signals: OwnedFd,
    crashes: Crashes<'a>,
}

impl Tracing<'_> {
    fn run(&mut self) {
        next_message(&mut self.channel);
        // The rank inherits the tracing from the runner, and so cannot get ahead of us.
        let refusal = sys::trace(self.runner, Trace::Seize).err();
        self.channel.send(&refusal.and_then(|cause| cause.raw_os_error()).map_or(0, |n| n as Word));
        while is_wanted(&mut self.channel) {
            let mut signals = std::iter::from_fn(|| sys::read_signal(self.signals.as_fd()));
            if signals.any(|(signal, _)| signal == LET_GO) {
                return;
            }
            let mut until = self.crashes.give_turn_back_if_due();
            if let Ok(Some((thread, status))) = wait(WaitOptions::NOHANG) {
                self.resume(thread, status);
                until = Some(Instant::now());
            }
            let mut fds = [self.signals.as_fd(), self.channel.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            process::poll(&mut fds, until);
        }
        if let Some(at) = self.crashes.time_of_recent() {
            self.channel.send(&at);
        }
    }

    /// Lets a thread that has stopped for us do what it would have done untraced.
    fn resume(&mut self, thread: Pid, status: WaitStatus) {
        let Some(signal) = status.stopping_signal() else { return };
        if thread != self.runner {
            self.crashes.rank.get_or_insert(thread);
        }
        let request = match status.as_raw() >> 16 {
            0 => {
                let is_wanted = || is_wanted(&mut self.channel);
                if self.crashes.take_over(thread, signal, is_wanted) {
                    return;
                }
                Trace::Continue(signal)
            }
            PTRACE_EVENT_STOP if signal != SIGTRAP => Trace::Listen,
            PTRACE_EVENT_STOP => Trace::Continue(0),
            // It has started the rank.
            _ if thread == self.runner => Trace::Detach(0),
            PTRACE_EVENT_EXEC if has_leak_checker(thread) => {
                note_untraced(self.entry, "the program has a sanitizer, which fails when traced");
                Trace::Detach(0)
            }
            _ => Trace::Continue(0),
        };
        let _ = sys::trace(thread, request);
    }
}

fn is_wanted(runner: &mut Channel<(), Word>) -> bool {
    runner.receive().is_none() && !runner.is_closed()
}

/// Waits for a message. `None` if the other side hangs up first.
fn next_message<In, Out>(channel: &mut Channel<In, Out>) -> Option<In>
where
    In: serde::de::DeserializeOwned,
    Out: serde::Serialize,
{
    loop {
        match channel.receive() {
            Some(message) => return message.ok(),
            None if channel.is_closed() => return None,
            None => process::poll(&mut [PollFd::new(channel, PollFlags::IN)], None),
        }
    }
}

/// LeakSanitizer, which is part of AddressSanitizer, traces its own program at exit.
fn has_leak_checker(process: Pid) -> bool {
    let has_any = |bytes: &[u8], names: [&str; 3]| {
        names.iter().any(|name| memchr::memmem::find(bytes, name.as_bytes()).is_some())
    };
    let program = Elf::open(format!("/proc/{process}/exe").as_ref());
    let symbols = program.and_then(|program| program.symbol_names()).unwrap_or_default();
    let variables = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
    has_any(&symbols, ["__asan_init", "__lsan_init", "liblsan.so"])
        || has_any(&variables, ["libasan.so", "liblsan.so", "libclang_rt.asan"])
}

/// The watchdog says it once for all ranks, if it can hear us.
fn note_untraced(entry: Option<&Entry>, cause: &str) {
    if entry.is_none_or(|entry| fs::write(entry.path(UNTRACED), cause).is_err()) {
        console::warn(format_args!("no crash stacks: {cause}"));
    }
}
