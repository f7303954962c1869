//! A launch whose ranks stay warm, and take one case after another.

use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};

use rustix::stdio::{dup2_stderr, dup2_stdout};

use super::messages::{Step, Stream, ToRank, Wear};
use super::ranks::{Event, Output, Ranks};
use super::session::Starter;
use super::transcript::{Speaker, Transcript};
use crate::base::env;
use crate::command::Obstacle;
use crate::machine::Machine;
use crate::plan::{Plan, Test};
use crate::process::{Cancellation, Order, Signals, Watchdog};
use crate::roster::Roster;
use crate::run::{Case, Placement, Watching, cannot_supervise};
use crate::supervise::{Launch, Report};
use crate::verdict::{Judge, Outcome};

/// Lets the ranks print their Python stacks before the watchdog ends them.
const STACK_PAUSE: Duration = Duration::from_millis(200);
/// How long ranks get to tear down their session's fixtures and finalise MPI.
const CLOSE_PATIENCE: Duration = Duration::from_secs(60);
/// The same for ranks whose state is in doubt.
const HURRIED_CLOSE_PATIENCE: Duration = Duration::from_secs(5);
const SETTLE_PATIENCE: Duration = Duration::from_secs(30);
/// Set by the plugin, so that all ranks see one order in a set.
const HASH_SEED: &str = "PYTHONHASHSEED";

/// What a launch needs of the service.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub machine: &'a Machine,
    pub signals: &'a Signals,
    /// How many cases have failed.
    pub failures: &'a Cell<usize>,
}

/// What a launch is for.
#[derive(Clone, Copy)]
pub struct Purpose<'a> {
    pub test: &'a Test,
    pub plan: &'a Plan<'a>,
    pub starter: Starter,
    /// What its ranks are told first.
    pub setup_data: &'a str,
}

pub struct WarmLaunch<'a> {
    pub placement: Placement,
    pub ranks: Ranks,
    /// How many tests have run in the ranks' own processes.
    pub cases_run: usize,
    is_settling: bool,
    /// A rank has said that its session failed as it ended.
    has_complained: bool,
    /// Its latest case has failed, which `failures` does not count yet.
    pub has_failed_case: bool,
    failures: &'a Cell<usize>,
    signals: &'a Signals,
    watchdog: Watchdog<'a, Report>,
    launcher_output: Output,
    /// The launch's own, once it has ended.
    outcome: Option<Outcome>,
}

impl<'a> WarmLaunch<'a> {
    /// Starts the ranks, once there are GPUs for them.
    pub fn start(host: Host<'a>, purpose: Purpose, case: &mut Case) -> Result<Self, Outcome> {
        let placement = Placement::take(purpose.test, purpose.plan, host.machine, host.signals);
        let placement = placement.map_err(Outcome::cancelled)?;
        Self::spawn(host, purpose, placement, case).map_err(cannot_supervise)
    }

    fn spawn(
        Host { machine, signals, failures }: Host<'a>,
        purpose: Purpose,
        placement: Placement,
        case: &mut Case,
    ) -> io::Result<Self> {
        let Purpose { test, starter, setup_data, .. } = purpose;
        let (mut argv, roster) = command_and_roster(purpose, case)?;
        let ranks = Ranks::expect(test.command.ranks.unwrap_or(1), roster, setup_data)?;
        let host_name = env::host_name();
        argv.extend(["-m", "rankshim.rank", &host_name, ranks.address()].map(OsString::from));
        argv.extend(ranks.roster().map(|roster| roster.path().into()));

        let port = starter.port_variable().and_then(|name| Some((name, free_port()?.to_string())));
        let port = port.as_ref().map(|(name, port)| (*name, &**port));
        let launch = Launch {
            // Rules are for the cases, so the launch is judged under none.
            judge: Judge { test, plan: &Plan::default(), attempt: 1 },
            machine,
            signals,
            argv: &argv,
            variables: port.into_iter().chain(placement.variables()).collect(),
            session_folder: placement.session_folder(),
            files: &case.files,
            log_heading: None,
            roster: ranks.roster(),
            is_interactive: false,
        };
        let (launcher_output, its_end) = io::pipe()?;
        let watchdog = Watchdog::start(signals, |front| {
            let _ = (dup2_stdout(&its_end), dup2_stderr(&its_end));
            launch.supervise(front);
        })?;
        let launcher_output = Output::new(Stream::Stderr, launcher_output);
        Ok(Self {
            placement,
            ranks,
            cases_run: 0,
            is_settling: false,
            has_complained: false,
            has_failed_case: false,
            failures,
            signals,
            watchdog,
            launcher_output,
            outcome: None,
        })
    }

    /// Has the ranks look themselves over, while we record their case and begin the next.
    pub fn begin_settling(&mut self) {
        self.ranks.send(&ToRank::Settle {});
        self.is_settling = true;
    }

    /// What each rank has found wrong with itself. `None` if they are not all there to say.
    pub fn finish_settling(&mut self, transcript: &mut Transcript) -> Option<Vec<(usize, Wear)>> {
        let mut awaited = if std::mem::take(&mut self.is_settling) { self.ranks.size } else { 0 };
        let (mut wear, give_up) = (Vec::new(), Instant::now() + SETTLE_PATIENCE);
        while awaited > 0 {
            if self.outcome.is_some() || self.is_cancelled() || Instant::now() >= give_up {
                return None;
            }
            for event in self.wait(Some(give_up), transcript) {
                let Event::Progress(rank, _, step) = event else { return None };
                if let Step::Settled(found) = step {
                    awaited -= 1;
                    wear.extend(found.map(|found| (rank, found)));
                }
            }
        }
        self.outcome.is_none().then_some(wear)
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    pub fn is_cancelled(&self) -> bool {
        self.signals.cancellation().is_some()
    }

    /// Waits for anything to happen, and gives what the ranks did. Their output comes first.
    pub fn wait(&mut self, until: Option<Instant>, transcript: &mut Transcript) -> Vec<Event> {
        let (has_news, mut events) = self.ranks.wait(
            [&self.watchdog, self.signals],
            &mut self.launcher_output,
            until,
            transcript,
        );
        if has_news {
            self.watchdog.catch_up();
        }
        if self.watchdog.has_hung_up() && self.outcome.is_none() {
            let killed = || Outcome::error("the watchdog was killed, so the ranks were ended");
            self.outcome =
                Some(self.watchdog.report().map_or_else(killed, |report| report.ruling.outcome));
            self.watchdog.finish(false);
            self.ranks.last_words(&mut events, transcript);
            self.launcher_output.take(Speaker::Launcher, transcript);
        }
        events
    }

    pub fn take_output(&mut self, transcript: &mut Transcript) {
        self.ranks.take_output(transcript);
        self.launcher_output.take(Speaker::Launcher, transcript);
    }

    /// Lets idle ranks finish their session. Gives the failure, if they do not end cleanly.
    pub fn close(&mut self, transcript: &mut Transcript) -> Option<Outcome> {
        let outcome = self.close_within(CLOSE_PATIENCE, transcript);
        let cause = outcome.reason.filter(|_| !outcome.verdict.is_pass())?;
        Some(Outcome::failed(format!("the ranks did not end cleanly: {cause}")))
    }

    /// As `close`, for ranks that may well hang or die. Only a failure that one reports counts.
    pub fn close_in_doubt(&mut self, transcript: &mut Transcript) -> Option<Outcome> {
        self.close_within(HURRIED_CLOSE_PATIENCE, transcript);
        self.has_complained.then(|| Outcome::failed("the ranks' session failed as it ended"))
    }

    fn close_within(&mut self, patience: Duration, transcript: &mut Transcript) -> Outcome {
        match self.failures.get() + usize::from(self.has_failed_case) {
            0 => {}
            count => self.ranks.send(&ToRank::Failures(count)),
        }
        self.ranks.finish_sending();
        self.wait_for_end(Instant::now() + patience, transcript);
        self.time_out(transcript)
    }

    /// Ends the ranks, after their Python stacks and the hang report.
    pub fn time_out(&mut self, transcript: &mut Transcript) -> Outcome {
        if self.outcome.is_none() {
            self.ranks.ask_for_stacks();
            self.wait_for_end(Instant::now() + STACK_PAUSE, transcript);
        }
        self.end(Order::TimeOut, transcript)
    }

    pub fn cancel(&mut self, transcript: &mut Transcript) -> Outcome {
        self.end(Order::Cancel(Cancellation::by(libc::SIGTERM)), transcript)
    }

    fn end(&mut self, order: Order, transcript: &mut Transcript) -> Outcome {
        self.watchdog.order(order);
        loop {
            match &self.outcome {
                Some(outcome) => return outcome.clone(),
                None => drop(self.wait(None, transcript)),
            }
        }
    }

    fn wait_for_end(&mut self, until: Instant, transcript: &mut Transcript) {
        while self.outcome.is_none() && Instant::now() < until {
            let events = self.wait(Some(until), transcript);
            self.has_complained |=
                events.iter().any(|it| matches!(it, Event::Progress(.., Step::Trouble(_))));
        }
    }
}

/// The words up to Python's own. Ranks that may be on other hosts get a roster to talk through, and
/// watchers to end them if the launcher allows that.
fn command_and_roster(
    Purpose { test, plan, starter, .. }: Purpose,
    case: &mut Case,
) -> io::Result<(Vec<OsString>, Option<Roster>)> {
    let (command, hash_seed) = (&test.command, test.env.text(HASH_SEED));
    let mut set_env = plan.set_env.clone();
    if let Some(seed) = &hash_seed {
        set_env.entry(HASH_SEED).or_insert(seed);
    }
    let is_unknown = starter == Starter::Launcher && !command.launcher.is_external();
    if !command.is_far() && !is_unknown {
        return Ok((command.argv_forwarding(&set_env, &test.env), None));
    }
    let obstacle = command.obstacle_to_watching(&test.env);
    if matches!(obstacle, None | Some(Obstacle::UnusualLauncher))
        && plan.settings.watch_ranks != Some(false)
    {
        let mut plain = Plan::default();
        plain.set_env = set_env;
        let watching = Watching::begin(test, &plain, case, None)?;
        return Ok((watching.argv, Some(watching.roster)));
    }
    let roster =
        Roster::create_in(case.files.spill_folder().unwrap_or(&std::env::temp_dir()), false)?;
    Ok((command.argv_forwarding(&set_env, &test.env), Some(roster)))
}

/// On the loopback address.
pub fn free_port() -> Option<u16> {
    Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?.local_addr().ok()?.port())
}
