//! Telling a crash from any other signal, and holding the process while its stack is taken.

use std::collections::VecDeque;
use std::fs;
use std::time::{Duration, Instant};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use libc::{SIGALRM, SIGCONT, SIGPIPE, SIGSTOP, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
use rustix::process::{Pid, WaitOptions, waitpid};

use super::early_end::EarlyEnd;
use super::frames;
use super::turn::Turn;
use crate::base::exit::Exit;
use crate::base::sys::{self, Trace};
use crate::base::{console, text};
use crate::roster::{self, Entry};
use crate::supervise::post_mortem::CRASH;
use crate::supervise::thread::Thread;

const FAULTS: [i32; 7] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS];
/// These count in the rank's own process alone: a script's `yes | head` has not crashed.
const OTHER_DEATHS: [i32; 6] = [SIGPIPE, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ];

/// For the wait for a turn and the tools together.
pub const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// A thread that is stuck in a driver may never stop.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
/// A wrapper that ends this soon after its program's crash is taken to have ended because of it.
const AFTERMATH: Duration = Duration::from_secs(1);
const REMEMBERED_FAULTS: usize = 8;
/// Death tests crash copies of their program by the hundred, and each stack takes time.
const MOST_COPIES: usize = 3;

pub struct Crashes<'a> {
    /// The rank's own process.
    pub rank: Option<Pid>,
    entry: Option<&'a Entry>,
    turn: &'a Turn,
    /// Where the last faults happened that went to a handler, which may raise them again.
    handled_at: VecDeque<u64>,
    recent: Option<Recent>,
    copies: usize,
}

struct Recent {
    signal: i32,
    /// As a roster tells the time.
    at: u64,
    until: Instant,
}

impl<'a> Crashes<'a> {
    pub fn new(entry: Option<&'a Entry>, turn: &'a Turn) -> Self {
        Self { rank: None, entry, turn, handled_at: VecDeque::new(), recent: None, copies: 0 }
    }

    pub fn time_of_recent(&self) -> Option<u64> {
        self.recent.as_ref().map(|recent| recent.at)
    }

    /// The turn outlasts the hold, for the rank to end in. Says when to call again.
    pub fn give_turn_back_if_due(&mut self) -> Option<Instant> {
        if self.recent.take_if(|recent| Instant::now() >= recent.until).is_some() {
            self.turn.give_back();
        }
        self.recent.as_ref().map(|recent| recent.until)
    }

    /// `id` is a thread that is stopped on its way to receive `signal`. If that is a crash, takes
    /// its stack, delivers the signal and returns true.
    pub fn take_over(&mut self, id: Pid, signal: i32, is_wanted: impl FnMut() -> bool) -> bool {
        let is_fault = FAULTS.contains(&signal);
        let may_be_crash = is_fault || OTHER_DEATHS.contains(&signal);
        let Some(thread) = may_be_crash.then(|| Thread::read(id)).flatten() else { return false };
        if thread.catches_or_ignores(signal) {
            if is_fault && let Some(position) = thread.position() {
                self.handled_at.push_front(position);
                self.handled_at.truncate(REMEMBERED_FAULTS);
            }
            return false;
        }
        // `timeout`, for one, dies of the signal that its program died of.
        let is_echo =
            self.recent.as_ref().is_some_and(|recent| recent.signal == signal) && !is_own_fault(id);
        let is_rank = Some(thread.process()) == self.rank;
        if is_echo || !(is_rank || (is_fault && self.admits(&thread))) {
            return false;
        }
        let at = roster::now();
        if is_rank {
            EarlyEnd::new(self.entry).note(Exit::Signal(signal), at);
        }
        self.hold(&thread, signal, is_wanted);
        self.recent = Some(Recent { signal, at, until: Instant::now() + AFTERMATH });
        true
    }

    /// Whether a descendant of the rank is to have its stack taken.
    fn admits(&mut self, thread: &Thread) -> bool {
        let program = |process: Pid| fs::read_link(format!("/proc/{process}/exe")).ok();
        let is_copy = program(thread.id) == thread.parent().and_then(program);
        self.copies += usize::from(is_copy);
        !is_copy || self.copies <= MOST_COPIES
    }

    fn hold(&self, thread: &Thread, signal: i32, mut is_wanted: impl FnMut() -> bool) {
        let give_up = Instant::now() + LONGEST_HOLD;
        let mut pause = || {
            std::thread::sleep(Duration::from_millis(10));
            Instant::now() < give_up && is_wanted()
        };
        let process = thread.process();
        let name = Thread::read(process).map(|main| main.name().to_owned()).unwrap_or_default();
        let heading = format!("{name} (pid {process}) got {}", Exit::Signal(signal));

        // Taken first, since the other ranks may fail as soon as this one stops answering.
        self.turn.try_to_take();
        leave_stopped(thread);
        let stack = loop {
            if self.turn.try_to_take() {
                break frames::take(thread.id, &self.handled_at, &mut pause);
            } else if !pause() {
                break Err("other ranks crashed first".into());
            }
        };
        match stack {
            Ok(frames) => self.tell(&format!(
                "{heading}; its stack, innermost call first:\n  {}",
                text::join(frames, "\n  ")
            )),
            // The launcher has ended it, as it does after another rank's crash.
            Err(_) if !Thread::read(thread.id).is_some_and(|now| now.is_stopped()) => {}
            Err(cause) => self.tell(&format!("{heading}; no stack ({cause})")),
        }
        sys::signal_thread(process, thread.id, signal);
        sys::send_signal(process, SIGCONT);
    }

    /// The watchdog shows it if the test fails. Where it cannot hear us, the launcher must.
    fn tell(&self, crash: &str) {
        if self.entry.is_none_or(|entry| fs::write(entry.path(CRASH), crash).is_err()) {
            console::note(crash);
        }
    }
}

/// Whether a stopped thread got its signal from the processor, and not by a system call.
fn is_own_fault(thread: Pid) -> bool {
    fs::read(format!("/proc/{thread}/syscall")).is_ok_and(|call| call.starts_with(b"-1 "))
}

/// Stops the thread's whole process and ceases to trace it, so that a debugger can.
fn leave_stopped(crashed: &Thread) {
    let _ = sys::trace(crashed.id, Trace::Detach(SIGSTOP));
    let give_up = Instant::now() + STOP_PATIENCE;
    while Instant::now() < give_up {
        let mut busy = Thread::all_of(crashed.process());
        busy.retain(|thread| !thread.is_stopped() && !thread.has_ended());
        if busy.is_empty() {
            return;
        }
        for thread in busy {
            if let Ok(Some(_)) = waitpid(Some(thread.id), WaitOptions::NOHANG) {
                let _ = sys::trace(thread.id, Trace::Detach(0));
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
