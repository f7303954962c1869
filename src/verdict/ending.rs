//! How a launch ended, and what that says of the command before any rule has its word.

use std::io;
use std::time::Duration;

use super::{Findings, Outcome};
use crate::base::duration;
use crate::base::exit::Exit;
use crate::command::{Command, Complaint};
use crate::machine::Machine;
use crate::plan::{Plan, Test};
use crate::record::Verdict;

pub enum Ending {
    NotStarted(io::Error),
    Finished { status: Exit, after: Duration },
    TimedOut { after: Duration },
    Cancelled(i32),
}

impl Ending {
    pub fn outcome(
        &self,
        test: &Test,
        plan: &Plan,
        machine: &Machine,
        findings: &Findings,
    ) -> Outcome {
        let command = &test.command;
        match *self {
            Self::NotStarted(ref cause) => Outcome::not_started(&command.argv[0], cause),
            Self::Cancelled(signal) => Outcome::cancelled(signal),
            Self::TimedOut { after } => {
                Outcome::timed_out(format!("timed out after {}", duration::show(after)))
            }
            Self::Finished { status: status @ Exit::Signal(_), .. } => {
                let reason = format!("killed by {status}{}", hint(status, command, machine));
                Outcome::new(Verdict::Crashed, status, reason)
            }
            Self::Finished { status: status @ Exit::Code(code), after } => {
                let asks_to_skip =
                    plan.settings.skip_on_exit.is_some_and(|skip| skip.get() == code);
                match complaint(command, code, after, findings) {
                    Some(Complaint::TimedOut) => {
                        Outcome::timed_out("timed out at the launcher's own limit")
                    }
                    Some(Complaint::Refused(cause)) => Outcome::new(Verdict::Error, status, cause),
                    None if code == 0 => Outcome::PASSED,
                    None if asks_to_skip => {
                        Outcome::new(Verdict::Skipped, status, format!("asked for by {status}"))
                    }
                    None => {
                        let reason = format!("{status}{}", hint(status, command, machine));
                        Outcome::new(Verdict::Failed, status, reason)
                    }
                }
            }
        }
    }
}

/// What shows that the exit code is the launcher's or a wrapper's own, and not the test's.
fn complaint(
    command: &Command,
    code: u8,
    after: Duration,
    findings: &Findings,
) -> Option<Complaint> {
    let in_output = || command.complaint(&findings.tail(), code);
    let is_past_launchers_limit = command.launcher_timeout.is_some_and(|limit| after >= limit);
    match (code, is_past_launchers_limit) {
        (0, false) => None,
        // Hydra sometimes exits 0 after its own timeout.
        (0, true) => in_output().filter(|complaint| matches!(complaint, Complaint::TimedOut)),
        (_, false) => in_output(),
        // The message may have drowned in the ranks' last output.
        (_, true) => Some(Complaint::TimedOut),
    }
}

/// The signal behind a launcher's exit code, and the usual cause of SIGBUS.
pub(super) fn hint(status: Exit, command: &Command, machine: &Machine) -> String {
    let (signal, hint) = match status {
        Exit::Signal(signal) => (signal, String::new()),
        Exit::Code(code @ 129..=159) if command.launcher.is_external() => {
            let signal = i32::from(code - 128);
            (signal, format!(", as when a rank dies of {}", Exit::Signal(signal)))
        }
        Exit::Code(_) => return String::new(),
    };
    if signal != libc::SIGBUS {
        return hint;
    }
    let shm = machine.shm();
    format!("{hint}; /dev/shm has {} MiB free of {} MiB", shm.free_mib, shm.size_mib)
}
