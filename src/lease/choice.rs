//! Choosing among the devices that a run could lease, and marking them as its own.
//!
//! Hardware that an outer run holds is shared out in that run's scope, and any other in the
//! machine's. So an inner run that needs more than its outer run holds *reaches out*. Two that do
//! could each wait for the other's outer run for ever. To prevent that, a run *lends* its GPUs
//! while a run inside it waits: one that reaches out may take them as if it were inside too.

use std::io;

use super::board::{ALL_MARKS, Board, MACHINE, Mark, Subject};
use crate::base::sort;

const LENDS: &str = "lends its GPUs";

pub struct Request {
    /// In order of preference.
    pub candidates: Vec<Candidate>,
    pub count: usize,
}

pub struct Candidate {
    /// What the caller knows it by.
    pub position: usize,
    /// The ids of all that it stands for, such as the tiles of a card.
    pub hardware: Vec<String>,
    pub is_required: bool,
}

/// A candidate, with each piece of its hardware in the scope where that is shared out.
pub struct Device<'a> {
    candidate: &'a Candidate,
    pieces: Vec<(Mark, &'a str)>,
}

impl Device<'_> {
    fn is_all_in(&self, scope: Mark) -> bool {
        self.pieces.iter().all(|(own, _)| *own == scope)
    }

    pub fn queues(&self) -> impl Iterator<Item = Subject> {
        self.pieces.iter().map(|(scope, id)| Subject::new(!scope, id))
    }
}

/// Who else has a device.
#[derive(Default)]
struct Load<'a> {
    /// Of its busiest piece, without those who lend it.
    users: usize,
    /// Over all pieces, with those who lend it.
    total: usize,
    lenders: Vec<(Mark, &'a str)>,
}

pub struct Choice<'a> {
    board: &'a Board,
    me: Mark,
    outer: &'a [Mark],
    pub devices: Vec<Device<'a>>,
    count: usize,
    pub reaches_out: bool,
}

impl<'a> Choice<'a> {
    /// The request's candidates, narrowed to the lease of each `outer` run that is large enough.
    pub fn new(
        board: &'a Board,
        me: Mark,
        outer: &'a [Mark],
        request: &'a Request,
    ) -> io::Result<Self> {
        let device = |candidate: &'a Candidate| Device {
            candidate,
            pieces: candidate.hardware.iter().map(|id| (MACHINE, &**id)).collect(),
        };
        let mut devices: Vec<_> = request.candidates.iter().map(device).collect();
        for &holder in outer {
            for (scope, id) in devices.iter_mut().flat_map(|device| &mut device.pieces) {
                if board.has(Subject::new(*scope, id), holder)? {
                    *scope = holder;
                }
            }
            let stays = |device: &Device| device.candidate.is_required || device.is_all_in(holder);
            if devices.iter().filter(|device| stays(device)).count() >= request.count {
                devices.retain(stays);
            }
        }
        let reaches_out =
            outer.last().is_some_and(|holder| !devices.iter().all(|d| d.is_all_in(*holder)));
        Ok(Self { board, me, outer, devices, count: request.count, reaches_out })
    }

    pub fn set_lending(&self, lends: bool) -> io::Result<()> {
        let change = if lends { Board::add } else { Board::remove };
        let mut subjects = self.outer.iter().map(|holder| Subject::new(*holder, LENDS));
        subjects.try_for_each(|subject| change(self.board, subject, self.me))
    }

    /// Takes the least busy devices, however busy that is, and gives their positions.
    pub fn take(&self) -> io::Result<Vec<usize>> {
        let chosen = self.least_busy(&self.devices, usize::MAX)?.unwrap_or_default();
        self.change_marks(&chosen, Board::add)?;
        Ok(positions(&chosen))
    }

    /// As `take`, if enough of those on offer have fewer than `cap` users.
    pub fn try_take(
        &self,
        offered: Vec<&Device<'a>>,
        cap: usize,
    ) -> io::Result<Option<Vec<usize>>> {
        let Some(chosen) = self.least_busy(offered, cap)? else { return Ok(None) };
        self.change_marks(&chosen, Board::add)?;
        // Of two runs that mark a device at once, at least one sees the other here.
        for (device, before) in &chosen {
            let now = self.load(device)?;
            if now.users >= cap || now.lenders != before.lenders {
                self.change_marks(&chosen, Board::remove)?;
                return Ok(None);
            }
        }
        Ok(Some(positions(&chosen)))
    }

    /// In the order of the request.
    fn least_busy<'d>(
        &self,
        offered: impl IntoIterator<Item = &'d Device<'a>>,
        cap: usize,
    ) -> io::Result<Option<Vec<(&'d Device<'a>, Load<'a>)>>> {
        let mut open = Vec::new();
        for (order, device) in offered.into_iter().enumerate() {
            let load = self.load(device)?;
            if load.users < cap {
                open.push((order, device, load));
            }
        }
        let is_required = |device: &&Device| device.candidate.is_required;
        let required_and_open = open.iter().map(|(_, device, _)| *device).filter(is_required);
        if open.len() < self.count
            || required_and_open.count() < self.devices.iter().filter(is_required).count()
        {
            return Ok(None);
        }
        let innermost = self.outer.last().copied().unwrap_or(MACHINE);
        sort::by_key(&mut open, |(_, device, load)| {
            (!is_required(device), !device.is_all_in(innermost), load.users, load.total)
        });
        open.truncate(self.count);
        sort::by_key(&mut open, |(order, ..)| *order);
        Ok(Some(open.into_iter().map(|(_, device, load)| (device, load)).collect()))
    }

    fn load(&self, device: &Device<'a>) -> io::Result<Load<'a>> {
        let mut load = Load::default();
        for &(scope, id) in &device.pieces {
            // A borrower is in its own scope and in the lender's, and must count once.
            let (mut seen, mut users, mut scopes) = (Vec::new(), 0, vec![scope]);
            while let Some(scope) = scopes.pop() {
                for holder in self.board.list(Subject::new(scope, id))? {
                    if seen.contains(&holder) {
                        continue;
                    }
                    seen.push(holder);
                    if self.reaches_out && self.lends(holder)? {
                        load.lenders.push((holder, id));
                        scopes.push(holder);
                    } else {
                        users += 1;
                    }
                }
            }
            load.users = load.users.max(users);
            load.total += seen.len();
        }
        Ok(load)
    }

    fn lends(&self, holder: Mark) -> io::Result<bool> {
        Ok(self.board.find(Subject::new(holder, LENDS), ALL_MARKS)?.is_some())
    }

    fn change_marks(
        &self,
        chosen: &[(&Device, Load)],
        change: fn(&Board, Subject, Mark) -> io::Result<()>,
    ) -> io::Result<()> {
        for (device, load) in chosen {
            for (scope, id) in device.pieces.iter().chain(&load.lenders) {
                change(self.board, Subject::new(*scope, id), self.me)?;
            }
        }
        Ok(())
    }
}

fn positions(chosen: &[(&Device, Load)]) -> Vec<usize> {
    chosen.iter().map(|(device, _)| device.candidate.position).collect()
}
