//! A launch whose ranks stay warm, and take one case after another.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::{Duration, Instant, SystemTime};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::stdio::{dup2_stderr, dup2_stdout};

use super::messages::{Bytes, CaseId, FromRank, Step, Stream, ToRank};
use super::ranks::{Output, Rank};
use super::transcript::{Speaker, Transcript};
use crate::command::rank::rank_in;
use crate::machine::Machine;
use crate::plan::{Plan, Test};
use crate::process::{self, Cancellation, Order, Signals, Watchdog};
use crate::record::files::Files;
use crate::run::{Placement, cannot_supervise};
use crate::supervise::{Launch, Report};
use crate::verdict::{Judge, Outcome};

/// Lets the ranks print their Python stacks before the watchdog ends them.
const STACK_PAUSE: Duration = Duration::from_millis(200);

/// Something that a rank did, with the rank's number.
pub enum Event {
    Progress(usize, CaseId, Step),
    Gone(usize),
}

/// What a launch needs of the service.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub machine: &'a Machine,
    pub signals: &'a Signals,
}

pub struct WarmLaunch<'a> {
    pub placement: Placement,
    pub size: usize,
    signals: &'a Signals,
    watchdog: Watchdog<'a, Report>,
    launcher_output: Output,
    listener: UnixListener,
    rank_setup: String,
    ranks: Vec<Rank>,
    /// The ranks' sockets. Unlike `poll`, this tells in which order they became ready, and so
    /// which rank died first when the launcher has ended the others since.
    arrivals: OwnedFd,
    /// The launch's own, once it has ended.
    outcome: Option<Outcome>,
}

impl<'a> WarmLaunch<'a> {
    /// Starts ranks that suit `test`, once there are GPUs for them.
    pub fn start(
        host: Host<'a>,
        test: &Test,
        plan: &Plan,
        files: &Files,
        rank_setup: &str,
    ) -> Result<Self, Outcome> {
        let placement = Placement::take(test, plan, host.machine, host.signals);
        let placement = placement.map_err(Outcome::cancelled)?;
        let argv = test.command.argv_forwarding(&plan.set_env, &test.env);
        Self::spawn(host, test, argv, placement, files, rank_setup).map_err(cannot_supervise)
    }

    fn spawn(
        Host { machine, signals }: Host<'a>,
        test: &Test,
        mut argv: Vec<OsString>,
        placement: Placement,
        files: &Files,
        rank_setup: &str,
    ) -> io::Result<Self> {
        // An abstract address has no length problem, and leaves nothing behind.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let address = format!("rankshim-{}-{:x}", std::process::id(), now.as_nanos());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
        listener.set_nonblocking(true)?;
        argv.extend(["-m", "rankshim.rank", &address].map(OsString::from));

        let launch = Launch {
            // Rules are for the cases, so the launch is judged under none.
            judge: Judge { test, plan: &Plan::default(), attempt: 1 },
            machine,
            signals,
            argv: &argv,
            variables: placement.variables().collect(),
            session_folder: placement.session_folder(),
            files,
            log_heading: None,
            roster: None,
            is_interactive: false,
        };
        let arrivals = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let (launcher_output, its_end) = io::pipe()?;
        let watchdog = Watchdog::start(signals, |front| {
            let _ = (dup2_stdout(&its_end), dup2_stderr(&its_end));
            launch.supervise(front);
        })?;
        Ok(Self {
            size: test.ranks().filter(|_| test.command.launcher.is_external()).unwrap_or(1),
            placement,
            signals,
            watchdog,
            launcher_output: Output::new(Stream::Stderr, launcher_output),
            listener,
            rank_setup: rank_setup.into(),
            ranks: Vec::new(),
            arrivals,
            outcome: None,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.ranks.iter().filter(|rank| rank.stack_signal.is_some()).count() == self.size
    }

    /// Whether ranks that have been idle are all still there.
    pub fn is_intact(&mut self) -> bool {
        let sockets =
            self.ranks.iter().map(|rank| rank.channel.as_fd()).chain([self.watchdog.as_fd()]);
        let mut fds: Vec<_> =
            sockets.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::RDHUP)).collect();
        process::poll(&mut fds, Some(Instant::now()));
        fds.iter().all(|fd| fd.revents().is_empty())
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    pub fn is_cancelled(&self) -> bool {
        self.signals.cancellation().is_some()
    }

    pub fn send(&self, message: &ToRank) {
        self.ranks.iter().for_each(|rank| rank.channel.send(message));
    }

    /// Waits for anything to happen, and gives what the ranks did. Their output comes first.
    pub fn wait(&mut self, until: Option<Instant>, transcript: &mut Transcript) -> Vec<Event> {
        let [has_news, has_signals, has_caller, has_messages] = self.poll(until, transcript);
        if has_caller {
            self.accept();
        }
        if has_news || has_signals {
            self.watchdog.catch_up();
        }
        let has_ended = self.watchdog.has_hung_up();
        if has_ended && self.outcome.is_none() {
            let killed = || Outcome::error("the watchdog was killed, so the ranks were ended");
            self.outcome =
                Some(self.watchdog.report().map_or_else(killed, |report| report.ruling.outcome));
            self.watchdog.finish(false);
            self.take_output(transcript);
        }
        if has_messages || has_ended { self.receive(transcript) } else { Vec::new() }
    }

    /// Takes the output that has come, and says which of the other descriptors are ready.
    fn poll(&mut self, until: Option<Instant>, transcript: &mut Transcript) -> [bool; 4] {
        let others = [
            self.watchdog.as_fd(),
            self.signals.as_fd(),
            self.listener.as_fd(),
            self.arrivals.as_fd(),
        ];
        let of_ranks = self.ranks.iter_mut().flat_map(|rank| {
            let speaker = Speaker::Rank(rank.number);
            rank.outputs.iter_mut().map(move |output| (speaker, output))
        });
        let mut outputs: Vec<_> =
            of_ranks.chain([(Speaker::Launcher, &mut self.launcher_output)]).collect();
        outputs.retain(|(_, output)| !output.has_ended);

        let pipes = outputs.iter().map(|(_, output)| output.pipe.as_fd());
        let fds = others.into_iter().chain(pipes);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        process::poll(&mut fds, until);
        let events: Vec<_> = fds.iter().map(PollFd::revents).collect();

        for ((speaker, output), event) in outputs.into_iter().zip(&events[others.len()..]) {
            if event.contains(PollFlags::IN) {
                output.take(speaker, transcript);
            } else {
                output.has_ended = !event.is_empty();
            }
        }
        std::array::from_fn(|index| !events[index].is_empty())
    }

    fn accept(&mut self) {
        while let Ok((socket, _)) = self.listener.accept() {
            let index = epoll::EventData::new_u64(self.ranks.len() as u64);
            if self.ranks.len() < self.size
                && let Ok(rank) = Rank::welcome(socket)
                && epoll::add(&self.arrivals, &rank.channel, index, epoll::EventFlags::IN).is_ok()
            {
                self.ranks.push(rank);
            }
        }
    }

    fn receive(&mut self, transcript: &mut Transcript) -> Vec<Event> {
        let (mut ready, mut events) = (Vec::with_capacity(self.size), Vec::new());
        let _ = epoll::wait(&self.arrivals, spare_capacity(&mut ready), Some(&Timespec::default()));
        for index in ready.iter().map(|event| event.data.u64() as usize) {
            while let Some(message) = self.ranks[index].channel.receive() {
                let number = self.ranks[index].number;
                match message {
                    Ok(FromRank::Hello { variables, stack_signal }) => {
                        self.greet(index, &variables, stack_signal)
                    }
                    Ok(FromRank::Progress { case, step }) => {
                        events.push(Event::Progress(number, case, step))
                    }
                    // Whatever it said may have been a failure, so the rank counts as lost.
                    Err(cause) => {
                        let line =
                            format!("rankshim: cannot read a message of rank {number}: {cause}\n");
                        transcript.hear(Speaker::Launcher, Stream::Stderr, line.as_bytes());
                        events.push(Event::Gone(number));
                    }
                }
            }
            let rank = &self.ranks[index];
            if rank.channel.is_closed() {
                let _ = epoll::delete(&self.arrivals, &rank.channel);
                events.push(Event::Gone(rank.number));
            }
        }
        events
    }

    fn greet(&mut self, index: usize, variables: &[Bytes], stack_signal: i32) {
        let environ: Vec<_> = variables.iter().map(|word| word.0.as_encoded_bytes()).collect();
        let rank = &mut self.ranks[index];
        rank.number = rank_in(&environ.join(&0)).unwrap_or(0);
        rank.stack_signal = Some(stack_signal);
        rank.channel.send(&ToRank::Setup(self.rank_setup.clone()));
        if self.is_ready() {
            // Under a launcher whose variables we do not know, any order has to do.
            let mut in_order: Vec<_> = self.ranks.iter_mut().collect();
            in_order.sort_by_key(|rank| rank.number);
            (0..).zip(in_order).for_each(|(number, rank)| rank.number = number);
        }
    }

    pub fn take_output(&self, transcript: &mut Transcript) {
        self.ranks.iter().for_each(|rank| rank.take_output(transcript));
        self.launcher_output.take(Speaker::Launcher, transcript);
    }

    /// Lets idle ranks finish their session, and times them out if they take too long.
    pub fn close(&mut self, patience: Duration, transcript: &mut Transcript) -> Outcome {
        self.ranks.iter().for_each(|rank| rank.channel.finish_sending());
        self.wait_for_end(Instant::now() + patience, transcript);
        self.time_out(transcript)
    }

    /// Ends the ranks, after their Python stacks and the hang report.
    pub fn time_out(&mut self, transcript: &mut Transcript) -> Outcome {
        if self.outcome.is_none() {
            self.ranks.iter().for_each(Rank::ask_for_stack);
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
            self.wait(Some(until), transcript);
        }
    }
}
