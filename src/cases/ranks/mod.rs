//! Our connections to the ranks of one launch. A rank on this host calls our socket, and one on
//! another host uses files in the roster.

mod far;
mod near;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use super::messages::{Bytes, CaseId, FromRank, Step, Stream, ToRank};
use super::transcript::{Speaker, Transcript};
use crate::base::channel::line_of;
use crate::command::rank::rank_in;
use crate::roster::Roster;
use far::{FarRank, Lookout};
pub use near::Output;
use near::{Door, NearRank};

/// Something that a rank did, with the rank's number.
pub enum Event {
    Progress(usize, CaseId, Step),
    Gone(usize),
}

enum Link {
    Near(NearRank),
    Far(FarRank),
}

struct Rank {
    link: Link,
    /// What its variables say at first, and its place among the ranks once all are there.
    number: usize,
    /// Known once it has said hello.
    stack_signal: Option<i32>,
}

pub struct Ranks {
    pub size: usize,
    all: Vec<Rank>,
    door: Door,
    /// The near ranks' sockets. Unlike `poll`, this tells in which order they became ready, and so
    /// which rank died first when the launcher has ended the others since.
    arrivals: OwnedFd,
    /// Set if some may be on other hosts.
    lookout: Option<Lookout>,
    setup_data: String,
}

impl Ranks {
    pub fn expect(size: usize, roster: Option<Roster>, setup_data: &str) -> io::Result<Self> {
        Ok(Self {
            size,
            all: Vec::new(),
            door: Door::open()?,
            arrivals: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            lookout: roster.map(Lookout::new),
            setup_data: setup_data.into(),
        })
    }

    /// The name of our socket.
    pub fn address(&self) -> &str {
        &self.door.address
    }

    pub fn roster(&self) -> Option<&Roster> {
        self.lookout.as_ref().map(|lookout| &lookout.roster)
    }

    pub fn are_ready(&self) -> bool {
        self.all.iter().filter(|rank| rank.stack_signal.is_some()).count() == self.size
    }

    fn near(&self) -> impl Iterator<Item = &NearRank> {
        self.all.iter().filter_map(|rank| match &rank.link {
            Link::Near(near) => Some(near),
            Link::Far(_) => None,
        })
    }

    pub fn send(&mut self, message: &ToRank) {
        let line = line_of(message);
        // A rank that wakes on our CPU takes it from us, so the others must have been told by then.
        let cpu = rustix::thread::sched_getcpu();
        for is_on_our_cpu in [false, true] {
            let ranks = self.all.iter().filter(|rank| rank.may_run_on(cpu) == is_on_our_cpu);
            ranks.for_each(|rank| rank.send(&line));
        }
        self.lookout.iter_mut().for_each(Lookout::expect_news);
    }

    pub fn finish_sending(&self) {
        for rank in &self.all {
            match &rank.link {
                Link::Near(near) => near.channel.finish_sending(),
                Link::Far(far) => far.finish_sending(),
            }
        }
    }

    /// Has each print its Python stack, as far as it can be reached.
    pub fn ask_for_stacks(&self) {
        let Some(signal) = self.all.iter().find_map(|rank| rank.stack_signal) else { return };
        if !self.lookout.as_ref().is_some_and(|lookout| lookout.signal_all(signal)) {
            self.near().for_each(|near| near.signal(signal));
        }
    }

    /// Waits for the ranks, the launcher's output or one of `others`, and says if it was `others`.
    /// Output comes before the messages that followed it.
    pub fn wait(
        &mut self,
        others: [&dyn AsFd; 2],
        launcher_output: &mut Output,
        until: Option<Instant>,
        transcript: &mut Transcript,
    ) -> (bool, Vec<Event>) {
        let may_have_far_news = self.near().count() < self.size;
        let next_look = self.lookout.as_ref().filter(|_| may_have_far_news).map(Lookout::next_look);
        let until = until.into_iter().chain(next_look).min();

        let mut outputs = vec![(Speaker::Launcher, launcher_output)];
        for rank in &mut self.all {
            if let Link::Near(near) = &mut rank.link {
                outputs.extend(near.outputs.iter_mut().map(|it| (Speaker::Rank(rank.number), it)));
            }
        }
        let [first, second] = others.map(AsFd::as_fd);
        let fds = [first, second, self.door.as_fd(), self.arrivals.as_fd()];
        let [first, second, has_caller, has_messages] = near::poll(fds, outputs, until, transcript);

        if has_caller {
            self.welcome_near();
        }
        let mut events = Vec::new();
        if has_messages {
            self.hear_near(&mut events, transcript);
        }
        if may_have_far_news {
            let has_lost_one = events.iter().any(|event| matches!(event, Event::Gone(_)));
            self.hear_far(&mut events, has_lost_one, transcript);
        }
        (first || second, events)
    }

    /// All that is still to be heard, without waiting.
    pub fn last_words(&mut self, events: &mut Vec<Event>, transcript: &mut Transcript) {
        self.take_output(transcript);
        self.hear_near(events, transcript);
        self.hear_far(events, true, transcript);
    }

    pub fn take_output(&mut self, transcript: &mut Transcript) {
        for rank in &mut self.all {
            let speaker = Speaker::Rank(rank.number);
            match &mut rank.link {
                Link::Near(near) => near.outputs.iter().for_each(|it| it.take(speaker, transcript)),
                Link::Far(far) => far.take_output(speaker, transcript),
            }
        }
    }

    fn welcome_near(&mut self) {
        while let Some(caller) = self.door.next_caller() {
            let index = epoll::EventData::new_u64(self.all.len() as u64);
            if self.all.len() < self.size
                && let Ok(near) = NearRank::welcome(caller)
                && epoll::add(&self.arrivals, &near.channel, index, epoll::EventFlags::IN).is_ok()
            {
                self.all.push(Rank::new(Link::Near(near)));
            }
        }
    }

    fn hear_near(&mut self, events: &mut Vec<Event>, transcript: &mut Transcript) {
        let mut ready = Vec::with_capacity(self.size);
        let _ = epoll::wait(&self.arrivals, spare_capacity(&mut ready), Some(&Timespec::default()));
        for index in ready.iter().map(|event| event.data.u64() as usize) {
            self.hear(index, events, transcript);
            if let Rank { link: Link::Near(near), number, .. } = &self.all[index]
                && near.channel.is_closed()
            {
                let _ = epoll::delete(&self.arrivals, &near.channel);
                events.push(Event::Gone(*number));
            }
        }
    }

    fn hear_far(&mut self, events: &mut Vec<Event>, is_ending: bool, transcript: &mut Transcript) {
        let Some(lookout) = &mut self.lookout else { return };
        // Before the messages are read, since a rank's last ones come before its end.
        let gone = lookout.newly_gone(is_ending);
        if self.all.len() < self.size {
            let newcomers = lookout.newcomers().into_iter().take(self.size - self.all.len());
            self.all.extend(newcomers.map(|far| Rank::new(Link::Far(far))));
        }
        let known = events.len();
        for index in 0..self.all.len() {
            let Rank { link: Link::Far(far), number, .. } = &mut self.all[index] else { continue };
            far.read_messages();
            far.take_output(Speaker::Rank(*number), transcript);
            self.hear(index, events, transcript);
        }
        // The watchers know who went first. A socket may have closed only as the launcher cleaned up.
        let hung_up: Vec<_> = events.extract_if(.., |it| matches!(it, Event::Gone(_))).collect();
        events.extend(gone.into_iter().map(Event::Gone).chain(hung_up));
        if events.len() > known {
            self.lookout.iter_mut().for_each(Lookout::expect_news);
        }
    }

    fn hear(&mut self, index: usize, events: &mut Vec<Event>, transcript: &mut Transcript) {
        while let Some(message) = self.all[index].receive() {
            let number = self.all[index].number;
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
    }

    fn greet(&mut self, index: usize, variables: &[Bytes], stack_signal: i32) {
        let environ: Vec<_> = variables.iter().map(|word| word.0.as_encoded_bytes()).collect();
        let rank = &mut self.all[index];
        rank.number = rank_in(&environ.join(&0)).unwrap_or(0);
        rank.stack_signal = Some(stack_signal);
        if !self.are_ready() {
            return;
        }
        let folder = self.lookout.as_ref().map(|lookout| lookout.roster.path());
        let (size, shared_folder) = (self.size, folder.and_then(Path::to_str));
        // Under a launcher whose variables we do not know, any order has to do.
        let mut in_order: Vec<_> = self.all.iter_mut().collect();
        in_order.sort_by_key(|rank| rank.number);
        for (number, rank) in (0..).zip(in_order) {
            rank.number = number;
            let setup = ToRank::Setup { rank: number, size, shared_folder, data: &self.setup_data };
            rank.send(&line_of(&setup));
        }
    }
}

impl Rank {
    fn new(link: Link) -> Self {
        Self { link, number: 0, stack_signal: None }
    }

    fn may_run_on(&self, cpu: usize) -> bool {
        matches!(&self.link, Link::Near(near) if near.cpus.is_some_and(|cpus| cpus.is_set(cpu)))
    }

    fn send(&self, line: &[u8]) {
        match &self.link {
            Link::Near(near) => near.channel.send_line(line),
            Link::Far(far) => far.send_line(line),
        }
    }

    fn receive(&mut self) -> Option<serde_json::Result<FromRank>> {
        match &mut self.link {
            Link::Near(near) => near.channel.receive(),
            Link::Far(far) => far.receive(),
        }
    }
}
