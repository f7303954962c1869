//! What launchers and wrappers print when the failure is theirs and not the test's.

use super::grammar::base_name;
use super::{Command, Launcher};
use crate::text::excerpt;

pub enum Complaint {
    /// The job never started, for this cause.
    Refused(String),
    TimedOut,
}

const TIMEOUTS: [&str; 4] = [
    "time limit for job execution",
    "APPLICATION TIMED OUT",
    "application timeout",
    "DUE TO TIME LIMIT",
];

const REFUSALS: [(&str, &str); 11] = [
    ("not enough slots", "not enough slots"),
    ("attempt to run as root", "it will not run as root"),
    ("unable to launch the specified application", "the program is missing or not executable"),
    ("unable to find the specified executable", "no such program"),
    ("execvp error on file", "the program is missing or not executable"),
    ("error: execve(): ", "the program is missing or not executable"),
    ("unable to open the hostfile", "it cannot open the hostfile"),
    ("unable to open host file", "it cannot open the hostfile"),
    ("binding more processes than cpus", "too few CPUs to bind the ranks to"),
    ("Unable to create step for job", "the step does not fit the allocation"),
    ("Unable to allocate resources", "it could not allocate resources"),
];

/// Tests print these words too, so they count only on a line that names the launcher.
const BAD_OPTION: [&str; 3] = ["unknown option", "unrecognized option", "unrecognized argument"];
const SPEAKERS: [&str; 6] = ["mpirun", "mpiexec", "prterun", "orterun", "oshrun", "srun"];

/// Proof that ranks ran, so that any refusal in the output is one they quoted.
const RANKS_RAN: [&str; 3] =
    ["Primary job  terminated", "exited with non-zero status", "exited on signal"];

impl Command {
    /// Looks for a complaint in the last output of a command that exited with `code`, not 0.
    pub fn complaint(&self, output: &[u8], code: u8) -> Option<Complaint> {
        let output = String::from_utf8_lossy(output);
        if let Some(line) = self.wrapper_complaint(&output).filter(|_| matches!(code, 126 | 127)) {
            return Some(Complaint::Refused(excerpt(line, 200)));
        }
        if !self.launcher.is_external() || self.launcher == Launcher::Torchrun {
            return None;
        }
        // Open MPI wraps its messages at any space.
        let flowing = output.replace('\n', " ");
        if TIMEOUTS.iter().any(|text| flowing.contains(text)) {
            return Some(Complaint::TimedOut);
        }
        if RANKS_RAN.iter().any(|text| flowing.contains(text)) {
            return None;
        }
        let has_any = |line: &str, words: &[&str]| words.iter().any(|word| line.contains(word));
        let bad_option =
            || output.lines().find(|l| has_any(l, &BAD_OPTION) && has_any(l, &SPEAKERS));
        let refusal = REFUSALS.iter().find(|(text, _)| flowing.contains(text));
        let cause = refusal.map(|(_, cause)| *cause).or_else(bad_option)?;
        Some(Complaint::Refused(format!("the launcher refused the job: {}", excerpt(cause, 200))))
    }

    /// The last line, if a wrapper signed it: `env: 'x': No such file or directory`.
    fn wrapper_complaint<'a>(&self, output: &'a str) -> Option<&'a str> {
        let line = output.lines().next_back()?;
        let speaker = base_name(line.split_once(": ")?.0.as_bytes());
        let wrappers = &self.argv[..self.program.as_ref()?.start];
        wrappers.iter().any(|word| base_name(word.as_encoded_bytes()) == speaker).then_some(line)
    }
}
