//! Who is alive: our own descendants, and the processes that far ranks' keepers tell of.

use std::collections::BTreeSet;
use std::time::Duration;

use super::sight;
use crate::base::{env, sort};
use crate::command::rank::rank_in;
use crate::plan::Test;
use crate::process::table::{self, Process};
use crate::roster::keepers::{self, Asked};
use crate::roster::{Answer, Life, Request, Roster, Sighting};

pub struct Member {
    pub rank: Option<usize>,
    pub sighting: Sighting,
    pub reach: Reach,
}

pub enum Reach {
    Ours(Process),
    /// Through the keeper of this one of the census's `lives`.
    Far(usize),
}

impl Member {
    fn life(&self) -> Option<usize> {
        match self.reach {
            Reach::Ours(_) => None,
            Reach::Far(life) => Some(life),
        }
    }

    /// Under some launchers a watcher does not know its rank's number.
    pub fn is_of_a_rank(&self) -> bool {
        self.rank.is_some() || self.life().is_some()
    }
}

pub struct Census<'a> {
    pub test: &'a Test,
    /// `None` if the ranks have no watchers.
    pub roster: Option<&'a Roster>,
    pub lives: Vec<Life>,
    /// Ranks in order, then the others.
    pub members: Vec<Member>,
    our_host: String,
}

impl<'a> Census<'a> {
    /// Keepers get `patience` to answer.
    pub fn take(
        test: &'a Test,
        roster: Option<&'a Roster>,
        patience: Duration,
        pause: impl FnMut() -> bool,
    ) -> Self {
        let lives = roster.map(Roster::lives).unwrap_or_default();
        let mut census =
            Self { test, roster, lives, members: Vec::new(), our_host: env::host_name() };
        census.add_far_members(patience, pause);
        census.add_our_descendants();
        sort::by_key(&mut census.members, |one| (!one.is_of_a_rank(), one.rank, one.life()));
        census
    }

    pub fn ask(&self, request: &Request) -> Option<Asked> {
        Asked::new(self.roster?, &self.lives, request)
    }

    fn add_far_members(&mut self, patience: Duration, pause: impl FnMut() -> bool) {
        let Some(asked) = self.ask(&Request::RollCall) else { return };
        let is_awaited = |life: &Life| !asked.is_answered_by(life);
        keepers::wait_for(&mut self.lives, is_awaited, asked.seen_at + patience, pause);
        for (index, life) in self.lives.iter_mut().enumerate() {
            if let Some(Answer::Alive(sightings)) = asked.take_answer(life) {
                let rank = life.place.rank;
                let member = |sighting| Member { rank, sighting, reach: Reach::Far(index) };
                self.members.extend(sightings.into_iter().map(member));
            }
        }
    }

    /// A far job may have ranks on this host too, which their keepers have told of already.
    fn add_our_descendants(&mut self) {
        let told_ranks: BTreeSet<_> = self.members.iter().filter_map(|one| one.rank).collect();
        let on_our_host = self.members.iter().filter(|one| self.host(one) == self.our_host);
        let told_pids: BTreeSet<_> = on_our_host.map(|one| one.sighting.pid).collect();
        for process in table::live_test_processes() {
            let environ = process.file("environ");
            let rank = rank_in(&environ);
            let is_told = rank.is_some_and(|rank| told_ranks.contains(&rank))
                || told_pids.contains(&process.pid.as_raw_pid());
            if !is_told {
                let sighting = sight::describe(&process, &environ);
                self.members.push(Member { rank, sighting, reach: Reach::Ours(process) });
            }
        }
    }

    pub fn host(&self, member: &Member) -> &str {
        member.life().map_or(&self.our_host, |life| &self.lives[life].place.host)
    }

    /// The processes of each rank that has any.
    pub fn ranks(&self) -> impl Iterator<Item = &[Member]> {
        let of_ranks = &self.members[..self.members.partition_point(Member::is_of_a_rank)];
        of_ranks.chunk_by(|a, b| (a.rank, a.life()) == (b.rank, b.life()))
    }

    pub fn others(&self) -> &[Member] {
        &self.members[self.members.partition_point(Member::is_of_a_rank)..]
    }

    pub fn program_name(&self) -> String {
        self.test.command.executable_name().unwrap_or_default().to_string()
    }

    /// The test's program, among the processes of each rank.
    pub fn programs(&self) -> Vec<&Member> {
        let name = self.program_name();
        let program = |of_one_rank| {
            let members: &[Member] = of_one_rank;
            members.get(sight::find_program(members.iter().map(|one| &one.sighting), &name)?)
        };
        self.ranks().filter_map(program).collect()
    }
}
