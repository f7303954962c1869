//! What launchers and wrappers print when the failure is theirs and not the test's.

use super::launchers::Launcher;
use super::line::Command;
use crate::base::text::{excerpt, join};

pub enum Complaint {
    /// The job never started, for this cause.
    Refused(String),
    TimedOut,
}

/// What each launcher says when its own time limit is reached.
const TIMEOUTS: [(Launcher, &str); 4] = [
    (Launcher::OpenMpi, "time limit for job execution"),
    (Launcher::Hydra, "APPLICATION TIMED OUT"),
    (Launcher::Srun, "DUE TO TIME LIMIT"),
    (Launcher::Flux, "type=timeout severity=0"),
];

const NO_PROGRAM: &str = "the program is missing or not executable";

/// What each launcher says when it refuses a job, and the cause in our words.
#[rustfmt::skip]
const REFUSALS: &[(Launcher, &str, &str)] = {
    use Launcher::{Flux, Hydra, OpenMpi, Srun};
    &[
        (OpenMpi, "not enough slots", "not enough slots"),
        (OpenMpi, "unable to launch the specified application", "the program or its folder is missing or not executable"),
        (OpenMpi, "unable to find the specified executable", "no such program"),
        (OpenMpi, "No executable was specified", "no program was given"),
        (OpenMpi, "unable to open the hostfile", "it cannot open the hostfile"),
        (OpenMpi, "processes than cpus", "too few CPUs to bind the ranks to"),
        (OpenMpi, "policy is not recognized", "an unknown binding or mapping policy"),
        (OpenMpi, "did not have enough parameters", "an option lacks its value"),
        (OpenMpi, "does not match the expected format", "an option is malformed"),
        (OpenMpi, "via the \"execve\" system call", "the program or its interpreter cannot be run"),
        (OpenMpi, "listed more than once", "an option is given twice"),
        (OpenMpi, "listed multiple times", "an option is given twice"),
        (OpenMpi, "does not support mixing these two methods", "its options conflict"),
        (OpenMpi, "requires passing two values", "an option lacks its value"),
        (OpenMpi, "Unable to locate the variable file", "it cannot open a parameter file"),
        (OpenMpi, "Parsing error in variable file", "a parameter file is malformed"),
        (OpenMpi, "but the specified file was not found", "it cannot open the app file"),
        (OpenMpi, "All nodes which are allocated for this job are already filled", "not enough slots"),
        (Hydra, "execvp error on file", NO_PROGRAM),
        (Hydra, "unable to open host file", "it cannot open the hostfile"),
        (Hydra, "unable to change wdir", "it cannot enter the working folder"),
        (Hydra, "error parsing parameters", "its options or hostfile are wrong"),
        (Srun, "error: execve(): ", NO_PROGRAM),
        (Srun, "Unable to create step for job", "the step does not fit the allocation"),
        (Srun, "Unable to allocate resources", "it could not allocate resources"),
        (Flux, "type=alloc severity=0", "it could not allocate resources"),
        (Flux, "Unable to connect to Flux", "no Flux instance is running"),
        (Flux, "flux-run: ERROR: ", "the job was not accepted"),
        (Flux, "flux-mini: ERROR: ", "the job was not accepted"),
        (Flux, "flux run: error: ", "its options are wrong"),
        (Flux, "start failed: ", NO_PROGRAM),
    ]
};

/// Open MPI 5 leaves this one without a frame.
const AS_ROOT: &str = "has detected an attempt to run as root";

/// Open MPI has dozens of ways to refuse a placement. Each has one of these words, or ends in
/// the exit code that version 5 gives once it has explained itself.
const OF_PLACEMENT: [&str; 5] = ["mapping", "mapper", "bind", "Bind", "directive"];
const EXPLAINED: u8 = 213;

/// Tests print these words too, so they count only on a line that names the launcher.
const BAD_OPTION: [&str; 3] = ["unknown option", "unrecognized option", "unrecognized argument"];
const SPEAKERS: [&str; 6] = ["mpirun", "mpiexec", "prterun", "orterun", "oshrun", "srun"];

/// Proof that ranks ran, so that any refusal in the output is one they quoted.
const RANKS_RAN: [&str; 3] =
    ["Primary job  terminated", "exited with non-zero status", "exited on signal"];

/// A command's output, with the launcher's own messages set apart.
#[derive(Default)]
struct Output<'a> {
    /// What stands between rules of dashes, as Open MPI's messages do, each on one line.
    framed: Vec<String>,
    /// The lines that no launcher wrote.
    others: Vec<&'a str>,
}

impl<'a> Output<'a> {
    fn new(text: &'a str, launcher: Launcher) -> Self {
        let mut output = Self::default();
        let has_frames = matches!(launcher, Launcher::OpenMpi | Launcher::Mpi);
        // Open MPI 5 ends a message with a NUL.
        let mut lines = text.lines().map(|line| line.trim_start_matches('\0'));
        while let Some(line) = lines.next() {
            if has_frames && is_rule(line) {
                let message = lines.by_ref().take_while(|line| !is_rule(line));
                output.framed.push(join(message, " "));
            } else if !["srun: ", "flux-job: "].iter().any(|name| line.starts_with(name)) {
                output.others.push(line);
            }
        }
        output
    }

    /// Why Open MPI refused the job, if it did. Version 5 says nothing of a rank that fails, so
    /// only the frame tells its words from a test's.
    fn open_mpi_refusal(&self, code: u8) -> Option<&str> {
        let ranks_were_silent = self.others.iter().all(|line| line.trim().is_empty());
        self.framed.iter().find_map(|message| {
            let mut known = REFUSALS.iter().filter(|(speaker, ..)| *speaker == Launcher::OpenMpi);
            if let Some((.., cause)) = known.find(|(_, words, _)| message.contains(words)) {
                return Some(*cause);
            }
            let refuses = code == EXPLAINED || has_any(message, &OF_PLACEMENT);
            let is_aside = has_any(message, &["WARNING", "MPI_ABORT"]);
            (ranks_were_silent && refuses && !is_aside).then_some(message)
        })
    }
}

fn has_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

fn is_rule(line: &str) -> bool {
    line.len() > 50 && line.bytes().all(|byte| byte == b'-')
}

impl Command {
    /// Looks for a complaint in the last output of a command that exited with `code`.
    pub fn complaint(&self, output: &[u8], code: u8) -> Option<Complaint> {
        let text = String::from_utf8_lossy(output);
        let output = Output::new(&text, self.launcher);
        self.launcher_complaint(&text, &output, code)
            .or_else(|| self.never_ran(&output.others, code).map(Complaint::Refused))
    }

    /// The cause, if a rank that exited with `code` could not even load or start its program.
    pub fn never_ran_in(&self, output: &[u8], code: u8) -> Option<String> {
        self.never_ran(&Output::new(&String::from_utf8_lossy(output), self.launcher).others, code)
    }

    fn launcher_complaint(&self, text: &str, output: &Output, code: u8) -> Option<Complaint> {
        if !self.launcher.is_external() {
            return None;
        }
        let could_be = |speaker: Launcher| {
            speaker == self.launcher || (self.launcher == Launcher::Mpi && speaker.is_mpirun())
        };
        // Open MPI wraps its messages at any space.
        let flowing = text.replace('\n', " ");
        let said = |speaker, words: &str| could_be(speaker) && flowing.contains(words);
        if TIMEOUTS.iter().any(|(speaker, words)| said(*speaker, words)) {
            return Some(Complaint::TimedOut);
        }
        // Intel MPI's words are too common to go by alone.
        if self.launcher_timeout.is_some() && said(Launcher::Hydra, "application timeout") {
            return Some(Complaint::TimedOut);
        }
        if has_any(&flowing, &RANKS_RAN) {
            return None;
        }
        let bad_option = text.lines().find(|l| has_any(l, &BAD_OPTION) && has_any(l, &SPEAKERS));
        let as_root = said(Launcher::OpenMpi, AS_ROOT).then_some("it will not run as root");
        let of_others = || {
            let mut others = REFUSALS.iter().filter(|(speaker, ..)| *speaker != Launcher::OpenMpi);
            others.find(|(speaker, words, _)| said(*speaker, words)).map(|(.., cause)| *cause)
        };
        let cause = bad_option.or(as_root).or(output.open_mpi_refusal(code)).or_else(of_others)?;
        Some(Complaint::Refused(format!("the launcher refused the job: {}", excerpt(cause, 200))))
    }
}
