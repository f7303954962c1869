//! The hang report: each live process of a test, and where the ranks are, on whatever host.

mod blocked;
mod census;
mod layout;
pub mod sight;
pub mod stacks;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::plan::Test;
use crate::roster::{Answer, Life, Request, Roster, StackLine, keepers};
use census::{Census, Member, Reach};
use stacks::Care;

/// Keeps a whole report within ten seconds.
const BUDGET: Duration = Duration::from_secs(9);
/// How long the keepers get for a roll call that delays a cancellation.
const HURRIED_PATIENCE: Duration = Duration::from_secs(1);

/// `/proc` rounds a process's start down to a clock tick.
const AGE_PRECISION: Duration = Duration::from_millis(10);
/// If the ranks started later than this, their limit is too far off for the report to wait for it.
const LONGEST_LAUNCH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Occasion {
    /// The time is up, and the test is about to be ended.
    Timeout,
    /// The launcher's own limit is `lead` away, and the test may yet pass.
    Early { lead: Duration },
    /// Whoever cancelled the run will not wait for stacks.
    Cancellation,
}

/// Receives the report, and keeps the test's output moving while it is made.
pub trait Audience {
    fn announce(&mut self, lines: std::fmt::Arguments);

    /// Waits a moment. Returns false if the report is no longer wanted.
    fn pause(&mut self) -> bool;
}

pub fn report(
    test: &Test,
    roster: Option<&Roster>,
    heading: &str,
    occasion: Occasion,
    audience: &mut dyn Audience,
) {
    let began = Instant::now();
    let patience = match occasion {
        Occasion::Cancellation => HURRIED_PATIENCE,
        _ => keepers::PATIENCE,
    };
    let census = Census::take(test, roster, patience, || audience.pause());
    let roll_call = layout::roll_call(&census);
    audience.announce(format_args!("rankshim: {heading}; still alive:\n{roll_call}"));
    match occasion {
        Occasion::Cancellation => {}
        Occasion::Timeout => {
            report_stacks(&census, suspects(&census), Care::None, began + BUDGET, audience);
        }
        Occasion::Early { lead } => {
            let limit = open_mpis_limit(&census, lead);
            let (care, deadline) = (Care::InterruptNothing, began + BUDGET.min(lead * 3 / 4));
            let left_alone = report_stacks(&census, suspects(&census), care, deadline, audience);
            if limit.is_some_and(|limit| wait_while_alive(&left_alone, limit, audience)) {
                report_stacks(&census, left_alone, Care::None, Instant::now() + BUDGET, audience);
            }
        }
    }
}

/// Whose stacks to take: each live rank's test program, or every process if none is a rank.
fn suspects<'a>(census: &'a Census) -> Vec<&'a Member> {
    let mut programs = census.programs();
    if programs.is_empty() && !census.test.command.launcher.is_external() {
        return census.members.iter().collect();
    }
    // What a rank left behind does not speak for it.
    let ended = census.lives.iter().filter(|life| life.end.is_some());
    let ended: BTreeSet<_> = ended.filter_map(|life| life.place.rank).collect();
    programs.retain(|member| member.rank.is_none_or(|rank| !ended.contains(&rank)));
    programs
}

/// Returns the suspects that were left alone.
fn report_stacks<'a>(
    census: &Census,
    suspects: Vec<&'a Member>,
    care: Care,
    deadline: Instant,
    audience: &mut dyn Audience,
) -> Vec<&'a Member> {
    let (mut ours, mut processes, mut far, mut lives) = (vec![], vec![], vec![], vec![]);
    for member in suspects {
        match &member.reach {
            Reach::Ours(process) => (ours.push(member), processes.push(process)),
            Reach::Far(life) => (far.push(member), lives.push(census.lives[*life].unread())),
        };
    }
    // The keepers work while we do, and stop early enough for their answers to reach us.
    let budget = deadline.saturating_duration_since(Instant::now()) * 3 / 4;
    let request = Request::Stack {
        program: census.program_name(),
        interrupt_nothing: care == Care::InterruptNothing,
        budget_ms: budget.as_millis() as u64,
    };
    let asked = if far.is_empty() { None } else { census.ask(&request) };

    let our_stacks = sight::stack_lines(&processes, care, deadline, || audience.pause());
    let mut stacks: Vec<_> = ours.into_iter().zip(our_stacks).collect();
    if let Some(asked) = asked {
        let is_awaited = |life: &Life| !asked.is_answered_by(life);
        keepers::wait_for(&mut lives, is_awaited, deadline, || audience.pause());
        let stack = |life: &mut Life| match asked.take_answer(life) {
            Some(Answer::Stack(stack)) => stack,
            _ if life.has_keeper_left => None,
            _ => Some(StackLine::Failed("its host did not answer in time".into())),
        };
        stacks.extend(far.into_iter().zip(lives.iter_mut().map(stack)));
    }

    let stacks: Vec<_> =
        stacks.into_iter().filter_map(|(member, stack)| Some((member, stack?))).collect();
    if !stacks.is_empty() {
        let lines = layout::stacks(census, &stacks);
        audience.announce(format_args!("rankshim: stacks, innermost call first:\n{lines}"));
    }
    let left_alone = stacks.iter().filter(|(_, stack)| matches!(stack, StackLine::LeftAlone(_)));
    left_alone.map(|(member, _)| *member).collect()
}

/// A moment at which Open MPI's limit has surely struck, since its clock starts before its ranks.
/// It then lets them live a little longer. With other launchers there is no such moment.
fn open_mpis_limit(census: &Census, lead: Duration) -> Option<Instant> {
    let ages = census.ranks().flatten().filter_map(|member| member.sighting.open_mpi_age_ms);
    let oldest = Duration::from_millis(ages.max()?);
    let left = census.test.command.launcher_timeout?.saturating_sub(oldest) + AGE_PRECISION;
    (left < lead + LONGEST_LAUNCH).then(|| Instant::now() + left)
}

/// Says whether any of `members` may have lived until `moment`.
fn wait_while_alive(members: &[&Member], moment: Instant, audience: &mut dyn Audience) -> bool {
    let may_live = |member: &&Member| match &member.reach {
        Reach::Ours(process) => process.is_still_alive(),
        Reach::Far(_) => true,
    };
    while members.iter().any(may_live) && audience.pause() {
        if Instant::now() >= moment {
            return true;
        }
    }
    false
}
