//! The exit-code table, and leaving by it.

use rustix::process::{DumpableBehavior, WaitStatus};
use serde::{Deserialize, Serialize};

use crate::base::sys::{self, Disposition, SignalSet};

/// How a process ended, or how this one is to end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);
    pub const FAILURE: Self = Self::Code(1);
    pub const ERROR: Self = Self::Code(2);
    pub const TIMEOUT: Self = Self::Code(124);
    pub const CANNOT_RUN: Self = Self::Code(126);
    pub const NOT_FOUND: Self = Self::Code(127);
    pub const DEFAULT_SKIP_CODE: u8 = 125;

    /// `None` if the process has only stopped or gone on.
    pub fn of(status: WaitStatus) -> Option<Self> {
        let code = status.exit_status().map(|code| Self::Code(code as u8));
        code.or(status.terminating_signal().map(Self::Signal))
    }

    /// As a record has it: one of the two.
    pub fn code_and_signal(self) -> (Option<u8>, Option<i32>) {
        match self {
            Self::Code(code) => (Some(code), None),
            Self::Signal(signal) => (None, Some(signal)),
        }
    }

    pub fn success_if(success: bool) -> Self {
        if success { Self::SUCCESS } else { Self::FAILURE }
    }

    pub fn leave(self) -> ! {
        match self {
            Self::Code(code) => sys::exit(code),
            Self::Signal(signal) => {
                // A core of ours would overwrite the test's.
                let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
                sys::set_disposition(signal, Disposition::Default);
                SignalSet::of([signal]).unblock();
                sys::raise(signal);
                // Process 1 of a container survives its own signals.
                sys::exit(128 + signal as u8)
            }
        }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        use libc::*;
        let name = match *self {
            Self::Code(code) => return write!(f, "exit code {code}"),
            Self::Signal(SIGHUP) => "SIGHUP",
            Self::Signal(SIGINT) => "SIGINT",
            Self::Signal(SIGQUIT) => "SIGQUIT",
            Self::Signal(SIGILL) => "SIGILL",
            Self::Signal(SIGTRAP) => "SIGTRAP",
            Self::Signal(SIGABRT) => "SIGABRT",
            Self::Signal(SIGBUS) => "SIGBUS",
            Self::Signal(SIGFPE) => "SIGFPE",
            Self::Signal(SIGKILL) => "SIGKILL",
            Self::Signal(SIGUSR1) => "SIGUSR1",
            Self::Signal(SIGSEGV) => "SIGSEGV",
            Self::Signal(SIGUSR2) => "SIGUSR2",
            Self::Signal(SIGPIPE) => "SIGPIPE",
            Self::Signal(SIGALRM) => "SIGALRM",
            Self::Signal(SIGTERM) => "SIGTERM",
            Self::Signal(SIGXCPU) => "SIGXCPU",
            Self::Signal(SIGXFSZ) => "SIGXFSZ",
            Self::Signal(SIGSYS) => "SIGSYS",
            Self::Signal(other) => return write!(f, "signal {other}"),
        };
        f.write_str(name)
    }
}
