//! What launchers and wrappers print when the failure is theirs and not the test's.

use super::grammar::base_name;
use super::{Command, Launcher};
use crate::base::text::excerpt;

pub enum Complaint {
    /// The job never started, for this cause.
    Refused(String),
    TimedOut,
}

/// What each launcher says when its own time limit is reached.
const TIMEOUTS: [(Launcher, &str); 3] = [
    (Launcher::OpenMpi, "time limit for job execution"),
    (Launcher::Hydra, "APPLICATION TIMED OUT"),
    (Launcher::Srun, "DUE TO TIME LIMIT"),
];

const NO_PROGRAM: &str = "the program is missing or not executable";

/// What each launcher says when it refuses a job, and the cause in our words.
#[rustfmt::skip]
const REFUSALS: [(Launcher, &str, &str); 17] = {
    use Launcher::{Hydra, OpenMpi, Srun};
    [
        (OpenMpi, "not enough slots", "not enough slots"),
        (OpenMpi, "attempt to run as root", "it will not run as root"),
        (OpenMpi, "unable to launch the specified application", "the program or its folder is missing or not executable"),
        (OpenMpi, "unable to find the specified executable", "no such program"),
        (OpenMpi, "No executable was specified", "no program was given"),
        (OpenMpi, "unable to open the hostfile", "it cannot open the hostfile"),
        (OpenMpi, "processes than cpus", "too few CPUs to bind the ranks to"),
        (OpenMpi, "policy is not recognized", "an unknown binding or mapping policy"),
        (OpenMpi, "did not have enough parameters", "an option lacks its value"),
        (OpenMpi, "does not match the expected format", "an option is malformed"),
        (Hydra, "execvp error on file", NO_PROGRAM),
        (Hydra, "unable to open host file", "it cannot open the hostfile"),
        (Hydra, "unable to change wdir", "it cannot enter the working folder"),
        (Hydra, "error parsing parameters", "its options or hostfile are wrong"),
        (Srun, "error: execve(): ", NO_PROGRAM),
        (Srun, "Unable to create step for job", "the step does not fit the allocation"),
        (Srun, "Unable to allocate resources", "it could not allocate resources"),
    ]
};

/// Tests print these words too, so they count only on a line that names the launcher.
const BAD_OPTION: [&str; 3] = ["unknown option", "unrecognized option", "unrecognized argument"];
const SPEAKERS: [&str; 6] = ["mpirun", "mpiexec", "prterun", "orterun", "oshrun", "srun"];

/// Proof that ranks ran, so that any refusal in the output is one they quoted.
const RANKS_RAN: [&str; 3] =
    ["Primary job  terminated", "exited with non-zero status", "exited on signal"];

impl Command {
    /// Looks for a complaint in the last output of a command that exited with `code`.
    pub fn complaint(&self, output: &[u8], code: u8) -> Option<Complaint> {
        let output = String::from_utf8_lossy(output);
        let of_wrapper = || self.wrapper_complaint(&output).filter(|_| matches!(code, 125..=127));
        self.launcher_complaint(&output).or_else(|| {
            let cause =
                of_wrapper().map(|line| excerpt(line, 200)).or_else(|| self.missing_program())?;
            Some(Complaint::Refused(cause))
        })
    }

    fn launcher_complaint(&self, output: &str) -> Option<Complaint> {
        if !self.launcher.is_external() {
            return None;
        }
        // Open MPI wraps its messages at any space.
        let flowing = output.replace('\n', " ");
        let said = |speaker: Launcher, text: &str| {
            let could_be =
                speaker == self.launcher || (self.launcher == Launcher::Mpi && speaker.is_mpirun());
            could_be && flowing.contains(text)
        };
        if TIMEOUTS.iter().any(|(speaker, text)| said(*speaker, text)) {
            return Some(Complaint::TimedOut);
        }
        // Intel MPI's words are too common to go by alone.
        if self.launcher_timeout.is_some() && said(Launcher::Hydra, "application timeout") {
            return Some(Complaint::TimedOut);
        }
        if RANKS_RAN.iter().any(|text| flowing.contains(text)) {
            return None;
        }
        let has_any = |line: &str, words: &[&str]| words.iter().any(|word| line.contains(word));
        let bad_option = output.lines().find(|l| has_any(l, &BAD_OPTION) && has_any(l, &SPEAKERS));
        let refusal = REFUSALS.iter().find(|(speaker, text, _)| said(*speaker, text));
        let cause = bad_option.or(refusal.map(|(.., cause)| *cause))?;
        Some(Complaint::Refused(format!("the launcher refused the job: {}", excerpt(cause, 200))))
    }

    /// Each wrapper has its own words for this, or none.
    fn missing_program(&self) -> Option<String> {
        let is_wrapped = self.program.as_ref()?.start > 0 && !self.remote;
        let file = self.executable_file().filter(|file| is_wrapped && !file.exists())?;
        Some(format!("cannot run {}: there is no such file", file.display()))
    }

    /// The last line but for usage hints, if a wrapper signed it: `env: 'x': No such file or directory`.
    fn wrapper_complaint<'a>(&self, output: &'a str) -> Option<&'a str> {
        let line = output.lines().rfind(|line| !line.starts_with("Try '"))?;
        let speaker = base_name(line.split_once(": ")?.0.as_bytes());
        let wrappers = &self.argv[..self.program.as_ref()?.start];
        wrappers.iter().any(|word| base_name(word.as_encoded_bytes()) == speaker).then_some(line)
    }
}
