//! A pseudo-terminal for the test to write to, where our own output goes to a terminal.
//!
//! The test keeps the real terminal as its stdin and its controlling terminal, so job control needs
//! nothing from us. What it does to the pty, besides writing, is passed on to the real terminal.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, setpgid};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{
    OptionalActions, OutputModes, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr, tcsetwinsize,
};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::base::sys::{self, SignalSet};
use crate::process::table;

/// Nothing tells us of a new window size, new modes or a reader of the pty, so we look this often.
const SYNC_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// Another process may take the keys just before we do.
const KEY_PATIENCE: Duration = Duration::from_millis(10);

pub struct Pty {
    master: OwnedFd,
    sync_timer: OwnedFd,
    terminal: BorrowedFd<'static>,
    tests_group: Option<Pid>,
    first_modes: Termios,
    /// What the real terminal has, as far as the test's changes to ours go.
    passed_on_modes: Termios,
}

impl Pty {
    /// A copy of `terminal`, and the end that the test gets. We must still be in the test's group.
    pub fn open(terminal: BorrowedFd<'static>) -> io::Result<(Self, OwnedFd)> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        grantpt(&master)?;
        unlockpt(&master)?;
        let slave = open_slave(&master, OFlags::RDWR)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        tcsetattr(&slave, OptionalActions::Now, &tcgetattr(terminal)?)?;
        tcsetwinsize(&slave, tcgetwinsize(terminal)?)?;

        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let sync_timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let period = Itimerspec { it_interval: SYNC_PERIOD, it_value: SYNC_PERIOD };
        timerfd_settime(&sync_timer, TimerfdTimerFlags::empty(), &period)?;

        let first_modes = tcgetattr(&slave)?;
        let (tests_group, passed_on_modes) = (sys::process_group(), first_modes.clone());
        Ok((
            Self { master, sync_timer, terminal, tests_group, first_modes, passed_on_modes },
            slave,
        ))
    }

    /// Reads all that the test has written so far, as it wrote it. `None` once it has no writers.
    ///
    /// A pty delivers late, but a read that finds nothing first waits for what is on its way.
    /// It holds far less than half of `buffer`.
    pub fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let mut length = 0;
        let has_writers = loop {
            match rustix::io::read(&self.master, &mut buffer[length..]) {
                Ok(more @ 1..) => length += more,
                Err(Errno::AGAIN | Errno::INTR) => break true,
                // A pty ends with EIO.
                _ => break false,
            }
            let may_split_newline = buffer[length - 1] == b'\r';
            if length >= buffer.len() / 2 && !may_split_newline {
                break true;
            }
        };
        if let Ok(modes) = tcgetattr(&self.master) {
            if modes.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR) {
                length = remove_added_returns(&mut buffer[..length]);
            }
            // Before the output is shown: it may be a prompt for a password.
            self.pass_modes_on(modes);
        }
        (length > 0 || has_writers).then_some(length)
    }

    /// Becomes readable when [`Self::sync`] is due.
    pub fn sync_timer(&self) -> BorrowedFd<'_> {
        self.sync_timer.as_fd()
    }

    pub fn sync(&mut self) {
        let _ = rustix::io::read(&self.sync_timer, &mut [0; 8]);
        if let Ok(modes) = tcgetattr(&self.master) {
            self.pass_modes_on(modes);
        }
        self.follow_window_size();
        self.pass_keys_on();
    }

    /// Pagers read the keyboard through stderr. Keys that nobody awaits there are left for stdin.
    fn pass_keys_on(&self) {
        let has_keys = rustix::io::ioctl_fionread(self.terminal).is_ok_and(|length| length > 0);
        if !(has_keys && self.is_in_foreground() && self.has_blocked_reader()) {
            return;
        }
        // Only the foreground group may read a terminal, so we join it, but must not stop with it.
        SignalSet::of([libc::SIGTSTP, libc::SIGTTIN]).block();
        let _ = setpgid(None, self.tests_group);
        let mut keys = [0; 1024];
        let read =
            sys::interrupt_after(KEY_PATIENCE, || rustix::io::read(self.terminal, &mut keys));
        let _ = setpgid(None, None);
        let _ = rustix::io::write(&self.master, &keys[..read.unwrap_or(0)]);
    }

    /// A terminal admits one reader at a time, so even a read of nothing would then have to wait.
    fn has_blocked_reader(&self) -> bool {
        let slave = open_slave(&self.master, OFlags::RDONLY | OFlags::NONBLOCK);
        slave.is_ok_and(|slave| rustix::io::read(slave, &mut [0; 0]) == Err(Errno::AGAIN))
    }

    /// Curses, for one, sets the keyboard's modes through stdout, and then reads stdin.
    fn pass_modes_on(&mut self, modes: Termios) {
        if are_alike(&modes, &self.first_modes) && are_alike(&modes, &self.passed_on_modes) {
            return;
        }
        if !self.is_in_foreground() {
            // The shell has put its own modes back, so the test's are due again after `fg`.
            self.passed_on_modes = self.first_modes.clone();
        } else if !are_alike(&modes, &self.passed_on_modes) {
            let _ = tcsetattr(self.terminal, OptionalActions::Now, &modes);
            self.passed_on_modes = modes;
        }
    }

    /// Only a controlling terminal has a background.
    fn is_in_foreground(&self) -> bool {
        tcgetpgrp(self.terminal).ok().is_none_or(|group| Some(group) == self.tests_group)
    }

    fn follow_window_size(&self) {
        let Ok(size) = tcgetwinsize(self.terminal) else { return };
        if tcgetwinsize(&self.master) == Ok(size) || tcsetwinsize(&self.master, size).is_err() {
            return;
        }
        // The real terminal's signal came while ours still had the old size.
        for process in table::live_descendants() {
            if process.group == self.tests_group {
                let _ = kill_process(process.pid, Signal::WINCH);
            }
        }
    }
}

impl AsFd for Pty {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.master.as_fd()
    }
}

fn open_slave(master: &OwnedFd, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let flags = flags | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::open(ptsname(master, Vec::new())?, flags, Mode::empty())
}

fn are_alike(a: &Termios, b: &Termios) -> bool {
    use SpecialCodeIndex as Code;
    let flags = |modes: &Termios| (modes.input_modes, modes.output_modes, modes.local_modes);
    let codes = [Code::VMIN, Code::VTIME, Code::VINTR, Code::VQUIT, Code::VSUSP, Code::VEOF];
    flags(a) == flags(b)
        && codes.iter().all(|code| a.special_codes[*code] == b.special_codes[*code])
}

/// Undoes the pty's change of each `\n` to `\r\n`, and gives the new length.
fn remove_added_returns(bytes: &mut [u8]) -> usize {
    let mut length = 0;
    for at in 0..bytes.len() {
        if !bytes[at..].starts_with(b"\r\n") {
            bytes[length] = bytes[at];
            length += 1;
        }
    }
    length
}
