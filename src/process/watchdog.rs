//! The pair of processes that supervises a command.
//!
//! The front process is the one that the caller started. It forks the watchdog, which starts the
//! command. Both are subreapers and share a socket, so whichever is killed, the other sees the
//! socket close and ends what is left. [`Order`]s go one way over it, and [`News`] the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::poll::poll;
use super::{Cancellation, Order, Signals, table, tree};
use crate::base::channel::Channel;
use crate::base::sys::{self, Sender, SignalSet};

/// What a watchdog tells the front process.
#[derive(Serialize, Deserialize)]
enum News<Report> {
    /// The command's process id.
    Started(i32),
    /// Someone sent this signal to the watchdog itself.
    Signalled(i32),
    Ended(Report),
}

/// The front process's view of a watchdog.
pub struct Watchdog<'a, Report> {
    pid: Pid,
    channel: Channel<News<Report>, Order>,
    signals: &'a Signals,
    report: Option<Report>,
    has_reported: bool,
    /// Children that were ours before the watchdog, as after `server & exec rankshim …`.
    earlier_children: Vec<Pid>,
}

impl<'a, Report: Serialize + DeserializeOwned> Watchdog<'a, Report> {
    pub fn start(signals: &'a Signals, work: impl FnOnce(&mut Front<Report>)) -> io::Result<Self> {
        let earlier = if tree::has_children() { table::descendants(|_| true) } else { Vec::new() };
        let (our_end, its_end) = UnixStream::pair()?;
        set_child_subreaper(Some(getpid()))?;
        let Some(pid) = sys::fork()? else {
            drop(our_end);
            let _ = set_child_subreaper(Some(getpid()));
            // The watchdog writes to the terminal from the background.
            SignalSet::of([libc::SIGTTOU]).block();
            work(&mut Front { channel: Channel::new(its_end), signals, is_gone: false });
            sys::exit(0)
        };
        Ok(Self {
            pid,
            channel: Channel::new(our_end),
            signals,
            report: None,
            has_reported: false,
            earlier_children: earlier.iter().map(|process| process.pid).collect(),
        })
    }

    pub fn order(&self, order: Order) {
        self.channel.send(&order);
    }

    /// Takes in the news that has come, and passes on the orders that follow from our signals.
    pub fn catch_up(&mut self) {
        while let Some(Ok(news)) = self.channel.receive() {
            match news {
                News::Started(pid) => self.signals.note_command(Pid::from_raw(pid)),
                News::Signalled(signal) => {
                    if let Some(order) = self.signals.order_for(signal, Sender::Process(None)) {
                        self.order(order);
                    }
                }
                News::Ended(report) => (self.report, self.has_reported) = (Some(report), true),
            }
        }
        while let Some(order) = self.signals.next_order() {
            self.order(order);
        }
    }

    /// Whether `report` would return at once.
    pub fn is_over(&self) -> bool {
        self.has_reported || self.has_hung_up()
    }

    /// Whether it has nothing more to say.
    pub fn has_hung_up(&self) -> bool {
        self.channel.is_closed()
    }

    /// Waits for the report. `None` if the watchdog was killed first.
    pub fn report(&mut self) -> Option<Report> {
        while !self.is_over() {
            self.wait(None);
        }
        self.report.take()
    }

    /// Waits for the watchdog to finish writing and, unless it `stays` for kept children, to exit.
    pub fn finish(&mut self, stays: bool) {
        while !self.has_hung_up() {
            self.wait(None);
        }
        if !stays {
            let _ = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
        }
        if !self.has_reported {
            tree::kill_children(&self.earlier_children);
        }
    }

    /// Waits for news or a signal, and catches up.
    pub fn wait(&mut self, until: Option<Instant>) {
        let mut fds = [self.channel.as_fd(), self.signals.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        poll(&mut fds, until.into_iter().chain(self.signals.next_look()).min());
        self.catch_up();
    }
}

impl<Report> AsFd for Watchdog<'_, Report> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// The watchdog's view of the front process.
pub struct Front<'a, Report> {
    channel: Channel<Order, News<Report>>,
    signals: &'a Signals,
    is_gone: bool,
}

impl<Report: Serialize> Front<'_, Report> {
    /// What to poll before calling `next_order`. A child's exit wakes it too.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let orders = (!self.is_gone).then(|| PollFd::new(&self.channel, PollFlags::IN));
        orders.into_iter().chain([PollFd::new(self.signals, PollFlags::IN)])
    }

    /// The front process's death is an order to cancel, and so is any signal after that.
    pub fn next_order(&mut self) -> Option<Order> {
        while let Some((signal, _)) = self.signals.next_signal() {
            if self.is_gone {
                return Some(Order::Cancel(Cancellation::by(signal)));
            }
            self.channel.send(&News::Signalled(signal));
        }
        if self.is_gone {
            return None;
        }
        let order = self.channel.receive().and_then(Result::ok);
        self.is_gone = self.channel.is_closed();
        order.or(self.is_gone.then_some(Order::Cancel(Cancellation::by(libc::SIGTERM))))
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone
    }

    pub fn tell_started(&self, command: Pid) {
        self.channel.send(&News::Started(command.as_raw_pid()));
    }

    pub fn report(&self, report: Report) {
        self.channel.send(&News::Ended(report));
    }

    /// Lets the front process go while the watchdog stays.
    pub fn hang_up(&mut self) {
        self.channel.finish_sending();
        self.is_gone = true;
    }
}
