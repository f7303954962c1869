//! The watchdog's one way to wait: output keeps moving, and the front process's orders are noted.

use std::time::{Duration, Instant};

use rustix::event::PollFd;

use super::launch::Report;
use super::output::Tee;
use crate::base::console;
use crate::process::{self, Cancellation, Front, Order};

/// Between looks at something that cannot be polled.
pub const LOOK_EVERY: Duration = Duration::from_millis(10);
/// How long a reader may stall once the deadline has passed or the run is cancelled.
const STALL_LIMIT: Duration = Duration::from_secs(1);
/// How long a slow reader gets in all after a timeout or a cancellation.
const HURRIED_LIMIT: Duration = Duration::from_secs(5);

pub struct Events<'a, 'b> {
    pub front: &'a mut Front<'b, Report>,
    pub tee: Tee<'a>,
    pub deadline: Option<Instant>,
    pub cancellation: Option<Cancellation>,
    /// Ctrl-C came twice, so there is to be no grace.
    pub must_kill: bool,
}

impl<'a, 'b> Events<'a, 'b> {
    pub fn new(front: &'a mut Front<'b, Report>, tee: Tee<'a>, deadline: Option<Instant>) -> Self {
        Self { front, tee, deadline, cancellation: None, must_kill: false }
    }

    /// Waits for anything to happen. Returns whether a reader that was behind has moved on.
    pub fn wait(&mut self, until: Option<Instant>) -> bool {
        let mut fds: Vec<_> = self.tee.interests().chain(self.front.interests()).collect();
        process::poll(&mut fds, until);
        let mut events = fds.iter().map(PollFd::revents).collect::<Vec<_>>().into_iter();
        let reader_moved = self.tee.serve(&mut events);
        if events.any(|event| !event.is_empty()) {
            while let Some(order) = self.front.next_order() {
                self.note(order);
            }
        }
        reader_moved
    }

    fn note(&mut self, order: Order) {
        match order {
            Order::TimeOut => self.deadline = Some(Instant::now()),
            Order::Cancel(cancellation) => {
                let is_ctrl_c = cancellation.from_terminal && cancellation.signal == libc::SIGINT;
                self.must_kill |= is_ctrl_c && self.cancellation.is_some();
                self.cancellation.get_or_insert(cancellation);
            }
        }
    }

    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Waits for a slow reader: as long as it takes if the test `finished`, but not for one that
    /// stalls beyond the deadline, nor for long after a timeout or a cancellation.
    pub fn wait_for_reader(&mut self, finished: bool) {
        let (mut last_move, mut hurried_end) = (Instant::now(), None);
        while self.tee.is_behind() {
            let stalled = last_move + STALL_LIMIT;
            let give_up = if finished && self.cancellation.is_none() {
                self.deadline.map(|deadline| deadline.max(stalled))
            } else {
                Some(stalled.min(*hurried_end.get_or_insert(Instant::now() + HURRIED_LIMIT)))
            };
            if give_up.is_some_and(|give_up| Instant::now() >= give_up) {
                return console::warn(
                    "the output is cut short, as its reader is not keeping up; see the log",
                );
            }
            if self.wait(give_up) {
                last_move = Instant::now();
            }
        }
    }

    /// Were their pipe closed, the children that were kept would die of their next write.
    pub fn log_kept_children(&mut self) {
        self.tee.close_outlets();
        process::close_standard_streams();
        self.front.hang_up();
        while self.tee.has_writers() && self.cancellation.is_none() {
            self.wait(None);
            process::reap_children();
        }
    }
}
