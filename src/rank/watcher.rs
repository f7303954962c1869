//! Seeing one rank through, and noting how it ended.
//!
//! The rank shares our process group, and launchers signal that whole group, so we only take note
//! of signals. We hold the rank's descriptors too: a launcher that watches one of them cannot end
//! the job before our note is written.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGTERM};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, getpid, getppid};

use super::keeper::Keeper;
use super::program::Program;
use super::runner::{self, Runner, Start};
use crate::base::env::{self, Env};
use crate::base::exit::Exit;
use crate::base::sys::{self, Disposition, Sender, SignalSet};
use crate::command::rank;
use crate::machine::Machine;
use crate::process::{self, table};
use crate::roster::{self, Brief, End, Entry, Note, Place};
use crate::verdict::Outcome;

/// Open MPI ends the job at the first code other than 0, so a skip code is held back for the other
/// ranks to finish, but no longer than this: they may be waiting for this rank.
const SKIP_HOLD: Duration = Duration::from_secs(4);
/// Slurm signals a step's processes one by one, so the rank may die before our turn comes.
const SLURM_SIGNAL_SPREAD: Duration = Duration::from_millis(200);

struct Watcher<'a> {
    brief: &'a Brief,
    signals: OwnedFd,
    /// The launcher has signalled the rank to end.
    told_to_end_by: Option<i32>,
    /// The rank or its keeper, if signals to us do not reach the rank by themselves.
    relays_to: Option<Pid>,
}

pub fn watch(brief: &Brief, command: &[OsString]) -> io::Result<Exit> {
    let _ = rustix::thread::set_name(table::WATCHER_NAME);
    let signals = SignalSet::all().descriptor()?;
    let mask = SignalSet::all().block();
    sys::set_disposition(SIGCHLD, Disposition::Default);
    let mut watcher = Watcher { brief, signals, told_to_end_by: None, relays_to: None };

    let place = place(brief);
    // Before the rank starts: a rank that is killed must never count as unheard from.
    let entry = Entry::begin(&brief.folder, &place).ok();
    let machine = Machine::new(&Env::default());
    let oom_kills = machine.oom_kills();
    let start =
        Start { brief, entry: entry.as_ref(), program: Program::find(command, brief), mask };

    let (status, not_started) = match watcher.run(&start) {
        Ok(status) => (status, None),
        Err(cause) => {
            let Outcome { exit, reason, .. } = Outcome::not_started(&command[0], &cause);
            eprintln!("rankshim: {}", reason.as_deref().unwrap_or_default());
            (exit, reason)
        }
    };
    let at = roster::now();
    let by_launcher = watcher.was_ended_by_launcher(status);
    let Some(entry) = &entry else { return Ok(status) };
    let out_of_memory = status == Exit::Signal(SIGKILL) && machine.oom_kills() > oom_kills;
    entry.add(&Note::Ended(End { status, at, by_launcher, out_of_memory, not_started }));

    if let Some(skip_code) = brief.skip_code {
        entry.mark_as_ended();
        if status == Exit::Code(skip_code.get()) && !by_launcher {
            watcher.hold_skip(entry, place.size.unwrap_or(1));
        }
    }
    Ok(status)
}

fn place(brief: &Brief) -> Place {
    let env = Env::default();
    let (rank, size) = match rank::one_of_many(&env) {
        _ if brief.under_slurm => (env.number("SLURM_PROCID"), env.number("SLURM_STEP_NUM_TASKS")),
        Some(job) => (Some(job.rank), job.exact_size),
        None => (rank::own(&env), None),
    };
    // Slurm's name for a node need not be its host name.
    let node = env.text("SLURMD_NODENAME").filter(|_| brief.under_slurm);
    Place { rank, size, host: node.unwrap_or_else(env::host_name) }
}

impl Watcher<'_> {
    fn run(&mut self, start: &Start) -> io::Result<Exit> {
        // A launcher that made no group for its child can signal only that process.
        let is_signalled_alone =
            !self.brief.has_no_launcher && sys::process_group() != Some(getpid());
        if self.brief.is_far {
            let mut keeper = Keeper::start(start, &self.signals)?;
            // Slurm signals each process of a step itself.
            self.relays_to =
                Some(keeper.pid()).filter(|_| is_signalled_alone && !self.brief.under_slurm);
            loop {
                self.wait([PollFd::new(&keeper, PollFlags::IN)], None);
                if let Some(ending) = keeper.ending() {
                    self.relays_to = None;
                    return ending;
                }
            }
        }
        let mut runner = Runner::start(start, None)?;
        self.relays_to = Some(runner.pid).filter(|_| is_signalled_alone);
        loop {
            self.wait(runner.interests(), None);
            if let Some(status) = runner.step() {
                self.relays_to = None;
                return Ok(status);
            }
        }
    }

    fn wait<'f>(&mut self, others: impl IntoIterator<Item = PollFd<'f>>, until: Option<Instant>) {
        let mut fds = vec![PollFd::new(&self.signals, PollFlags::IN)];
        for other in others {
            fds.push(other);
        }
        process::poll(&mut fds, until);
        self.take_signals();
    }

    fn take_signals(&mut self) {
        while let Some((signal, sender)) = sys::read_signal(self.signals.as_fd()) {
            let Sender::Process(sender) = sender else { continue };
            if signal == SIGCHLD {
                continue;
            }
            if let Some(rank) = self.relays_to.filter(|_| sender == getppid()) {
                sys::send_signal(rank, signal);
            }
            // A launcher's daemon lives on, so a sender that is gone was part of the rank.
            let is_outside = |pid| sender == getppid() || table::is_descendant(pid) == Some(false);
            if [SIGTERM, SIGINT, SIGHUP].contains(&signal) && sender.is_none_or(is_outside) {
                self.told_to_end_by.get_or_insert(signal);
            }
        }
    }

    fn was_ended_by_launcher(&mut self, status: Exit) -> bool {
        let is_launchers_way = runner::is_launchers_way(status);
        self.take_signals();
        if self.brief.under_slurm && is_launchers_way {
            let give_up = Instant::now() + SLURM_SIGNAL_SPREAD;
            while self.told_to_end_by.is_none() && Instant::now() < give_up {
                self.wait([], Some(give_up));
            }
        }
        match (status, self.told_to_end_by) {
            (_, None) => false,
            (Exit::Signal(_), _) => is_launchers_way,
            // A test may be sent the other signals for its own purposes, and go on to pass.
            (Exit::SUCCESS, Some(signal)) => signal == SIGTERM,
            (Exit::Code(_), _) => true,
        }
    }

    fn hold_skip(&mut self, entry: &Entry, size: usize) {
        let (give_up, mut pause) = (Instant::now() + SKIP_HOLD, Duration::from_millis(1));
        while !entry.have_all_ended(size) && Instant::now() < give_up {
            self.wait([], Some(give_up.min(Instant::now() + pause)));
            if self.told_to_end_by.is_some() {
                return;
            }
            pause = (pause * 2).min(Duration::from_millis(250));
        }
        entry.add(&Note::SkipPassedOn(roster::now()));
    }
}
