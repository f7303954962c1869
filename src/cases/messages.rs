//! What pytest, its ranks and the service say to each other. `python/rankshim/messages.py` is the
//! other side. A `String` called `data` is Python's own, and is only carried.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};

use crate::base::exit::Exit;
use crate::record::Verdict;

/// Counts the cases of a session, so that a late message cannot be taken for the next case's.
pub type CaseId = u64;

/// Any bytes, as the characters U+0000 to U+00FF.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub struct Bytes(pub OsString);

impl From<String> for Bytes {
    fn from(text: String) -> Self {
        Self(OsString::from_vec(text.chars().map(|character| character as u8).collect()))
    }
}

/// pytest's first message.
#[derive(Deserialize)]
pub struct Opening {
    pub session: Session,
    /// With this, we only run that command on our own streams, and exit as `rankshim` would.
    pub command: Option<(Spec, Vec<Bytes>)>,
}

/// pytest's other messages. Each gets one [`Reply`], but for `Environment` and `Run`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// What launches start with from now on: `NAME=value` words, and `data` for their ranks.
    Environment {
        variables: Vec<Bytes>,
        data: String,
    },
    Plan(Vec<Spec>),
    /// Has ranks collect the suite. That is a case too, whose record stays only if it fails.
    Collect(Errand),
    /// Runs these in order, so that the ranks need not wait while pytest shows a result. Each gets
    /// a reply, up to the first after which pytest may want to stop.
    Run(Vec<Errand>),
    /// pytest has skipped the test itself, and an earlier pass must not be left standing.
    Skip {
        test: Spec,
        reason: String,
    },
    /// The ranks collected, but with errors or not all alike.
    CollectionFailed {
        test: Spec,
        reason: String,
    },
    /// Ends the launch that holds GPUs, unless `next` will use it.
    Release {
        next: Option<Spec>,
    },
    /// Ends every launch. If the session was `cut_short`, they get little time and no blame.
    Close {
        cut_short: bool,
    },
}

#[derive(Deserialize)]
pub struct Errand {
    pub case: CaseId,
    pub test: Spec,
    /// Tells the ranks what to do.
    pub data: String,
}

#[derive(Deserialize)]
pub struct Session {
    /// Where pytest was started, which relative paths count from.
    pub start: Bytes,
    pub root: Bytes,
    pub rules: Option<Bytes>,
    pub launcher: Vec<Bytes>,
    /// With its flags.
    pub python: Vec<Bytes>,
    /// For the ranks to start and import a test's file.
    pub start_timeout: String,
    /// Whether to pass the ranks' output on as it comes.
    pub echo: bool,
    pub ignore_xfail: bool,
}

/// A test, as its marks describe it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub name: String,
    pub ranks: Option<usize>,
    /// It runs in one worker with no launcher.
    pub isolated: bool,
    /// It gets a launch of its own.
    pub fresh: bool,
    pub gpus: Option<usize>,
    /// The first beats a rule, and the second does not.
    pub timeout: Option<String>,
    pub default_timeout: Option<String>,
    pub retries: Option<u32>,
    /// For OpenMP, on each rank.
    pub threads: Option<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The reply to an `Opening` that has no command.
    Opened {
        /// Set if pytest itself is a rank of a job, of this size.
        outer_ranks: Option<usize>,
    },
    /// Only the tests that are not simply to run.
    Planned(Vec<Planned>),
    /// Precedes the reply to `Run`, if the session asked for an echo.
    Output {
        case: CaseId,
        stream: Stream,
        text: String,
    },
    Decided {
        decision: Box<Decision>,
        leftovers: Leftovers,
        /// No other case of this request will be run.
        is_last: bool,
    },
    Done(Leftovers),
    Exited {
        verdict: Verdict,
        reason: Option<String>,
    },
    /// The request, or the rules or options behind it, are wrong.
    Refused(String),
}

#[derive(Serialize)]
pub struct Planned {
    pub index: usize,
    pub skip: Option<String>,
    pub gpus_needed: Option<usize>,
    pub xfail: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Serialize)]
pub struct Decision {
    pub case: CaseId,
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub log: Option<String>,
    pub evidence: Evidence,
    /// The attempts before the last.
    pub retried: Vec<Decision>,
}

/// What an attempt at a case left for pytest to show.
#[derive(Default, Serialize)]
pub struct Evidence {
    /// Each rank's reports, in order of arrival. A phase that simply passed has none.
    pub reports: Vec<(usize, String)>,
    /// The one of them that gave the verdict, if any did.
    pub deciding_report: Option<usize>,
    /// Whether every rank got to the end of the test.
    pub is_complete: bool,
    /// Set-up, call and teardown, each on its slowest rank.
    pub seconds: [f64; 3],
    pub warnings: BTreeSet<String>,
    /// How many tests had run in these processes before.
    pub earlier_cases: usize,
    pub stdout: String,
    pub stderr: String,
    /// With the hang report, if there is one.
    pub launcher_output: String,
    pub could_not_launch: bool,
    pub exit: Option<SessionExit>,
    pub stop: Option<SessionStop>,
}

/// How things stand between two tests.
#[derive(Serialize)]
pub struct Leftovers {
    /// What went wrong on ranks outside any case.
    pub troubles: Vec<String>,
    /// For cases that have been decided: why their ranks were replaced.
    pub warnings: Vec<(CaseId, String)>,
    /// If so, `Release` is due before the next test.
    pub holds_gpus: bool,
}

/// A hook's wish that no test follow this one.
#[derive(Serialize, Deserialize)]
pub struct SessionStop {
    pub reason: String,
    pub fails: bool,
}

/// A call of `pytest.exit`.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionExit {
    pub reason: String,
    pub code: Option<i32>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToRank<'a> {
    Setup {
        rank: usize,
        size: usize,
        /// One that all ranks see, if they may be on several hosts.
        shared_folder: Option<&'a str>,
        data: &'a str,
    },
    Run {
        case: CaseId,
        /// From 1.
        attempt: u32,
        /// A free one, for ranks that meet through `MASTER_PORT`.
        port: Option<u16>,
        data: &'a str,
    },
    /// Every rank has finished the case, so each can tell whether it is fit for another.
    Settle {},
    /// The session is about to end, and this many cases have failed so far, on any launch.
    Failures(usize),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromRank {
    /// `stack_signal` makes it print its Python stack.
    Hello {
        variables: Vec<Bytes>,
        stack_signal: i32,
    },
    Progress {
        case: CaseId,
        step: Step,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// It has something to do before the test, such as a file to import, and gets the time to
    /// start for that. New ranks are at this step, and warm ones at the next, without saying so.
    Preparing,
    /// With `xfail`, a mark expects the test to fail in any way.
    Started {
        xfail: Option<String>,
    },
    Report(RankReport),
    Warning(String),
    /// The test could not be run as asked, for this cause.
    Error(String),
    /// A fixture of earlier tests failed as it was torn down, or the rank's session as it ended.
    Trouble(String),
    Exit(SessionExit),
    Stop(SessionStop),
    /// The process that was forked for the test ended in the middle of it.
    Died(Exit),
    /// With `in_fork`, the test ran in a process of its own, which waits for `Settle`.
    Done {
        seconds: [f64; 3],
        in_fork: bool,
    },
    Settled(Option<Wear>),
}

/// What makes a rank unfit for another test.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wear {
    LeftMessage {
        source: i64,
        tag: i64,
    },
    FinalisedMpi,
    Grew {
        mib: u64,
    },
    /// The test was to run in a fork, and could not for this cause.
    CannotFork(String),
}

/// One phase of a test, or one subtest, on one rank.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RankReport {
    /// `None` if it says nothing of the test, as when set-up went well.
    pub verdict: Option<Verdict>,
    pub reason: Option<String>,
    /// Whether only teardown is left.
    pub has_left_body: bool,
    pub traceback: Option<String>,
    /// A hash of the calls that led to its exception.
    pub raised_at: Option<String>,
    /// The test's own mark says that this failure is not to be retried.
    pub is_final: bool,
    pub data: Option<String>,
}
