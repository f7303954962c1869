//! The hang report: each live process of a test, and where the ranks are.

mod blocked;
pub mod stacks;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::base::text;
use crate::command::rank::rank_in;
use crate::plan::Test;
use crate::process::table::{self, Process};
use stacks::{Care, NoStack, Stack};

/// Frames shown of one stack, innermost first.
const DEEPEST: usize = 14;

/// Keeps a whole report within ten seconds.
const STACK_BUDGET: Duration = Duration::from_secs(8);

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
}

/// Receives the report, and keeps the test's output moving while it is made.
pub trait Audience {
    fn announce(&mut self, lines: std::fmt::Arguments);

    /// Waits a moment. Returns false if the report is no longer wanted.
    fn pause(&mut self) -> bool;
}

pub fn report(test: &Test, heading: &str, occasion: Occasion, audience: &mut dyn Audience) {
    let members = members();
    let listing = list_processes(&members, test);
    audience.announce(format_args!("rankshim: {heading}; still alive:\n{listing}"));
    if !table::proc_is_ours() {
        return;
    }
    let suspects = suspects(&members, test);
    match occasion {
        Occasion::Timeout => drop(report_stacks(suspects, Care::None, STACK_BUDGET, audience)),
        Occasion::Early { lead } => {
            let limit = open_mpis_limit(&members, test, lead);
            let budget = STACK_BUDGET.min(lead * 3 / 4);
            let left_alone = report_stacks(suspects, Care::InterruptNothing, budget, audience);
            if limit.is_some_and(|limit| wait_while_alive(&left_alone, limit, audience)) {
                report_stacks(left_alone, Care::None, STACK_BUDGET, audience);
            }
        }
    }
}

/// Returns the suspects that were left alone.
fn report_stacks<'a>(
    suspects: Vec<&'a Member>,
    care: Care,
    budget: Duration,
    audience: &mut dyn Audience,
) -> Vec<&'a Member> {
    let processes: Vec<_> = suspects.iter().map(|member| &member.process).collect();
    let stacks = stacks::take(&processes, care, Instant::now() + budget, || audience.pause());
    let stacks: Vec<_> =
        suspects.into_iter().zip(stacks).filter_map(|(m, stack)| Some((m, stack?))).collect();
    if !stacks.is_empty() {
        audience
            .announce(format_args!("rankshim: stacks, innermost call first:\n{}", fold(&stacks)));
    }
    let left_alone = stacks.iter().filter(|(_, stack)| matches!(stack, Err(NoStack::LeftAlone(_))));
    left_alone.map(|(member, _)| *member).collect()
}

/// A moment at which Open MPI's limit has surely struck, since its clock starts before its ranks.
/// It then lets them live a little longer. With other launchers there is no such moment.
fn open_mpis_limit(members: &[Member], test: &Test, lead: Duration) -> Option<Instant> {
    let is_its_rank = |member: &&Member| {
        let environ = member.process.file("environ");
        member.rank.is_some() && memchr::memmem::find(&environ, b"OMPI_COMM_WORLD_RANK=").is_some()
    };
    let oldest = members.iter().filter(is_its_rank).map(|member| member.process.age()).max()?;
    let left = test.command.launcher_timeout?.saturating_sub(oldest) + AGE_PRECISION;
    (left < lead + LONGEST_LAUNCH).then(|| Instant::now() + left)
}

/// Says whether any of `members` lived until `moment`.
fn wait_while_alive(members: &[&Member], moment: Instant, audience: &mut dyn Audience) -> bool {
    while members.iter().any(|member| member.process.is_still_alive()) && audience.pause() {
        if Instant::now() >= moment {
            return true;
        }
    }
    false
}

struct Member {
    process: Process,
    rank: Option<usize>,
}

/// The live processes: ranks in order, then the others.
fn members() -> Vec<Member> {
    let member = |process: Process| Member { rank: rank_in(&process.file("environ")), process };
    let mut members: Vec<_> = table::live_descendants()
        .into_iter()
        .filter(|process| process.name.as_bytes() != table::WATCHER_NAME.to_bytes())
        .map(member)
        .collect();
    members.sort_by_key(|member| member.rank.unwrap_or(usize::MAX));
    members
}

fn list_processes(members: &[Member], test: &Test) -> String {
    let row = |Member { process, rank }: &Member| {
        let waits_in = String::from_utf8_lossy(&process.file("wchan")).into_owned();
        [
            rank.map(|rank| format!("rank {rank}")).unwrap_or_default(),
            format!("pid {}", process.pid.as_raw_nonzero()),
            process.state().into(),
            process.cpu_time().map_or("-".into(), |time| format!("cpu {:.1}s", time.as_secs_f64())),
            if waits_in.len() > 1 { format!("in {waits_in}") } else { "-".into() },
            process.command(),
        ]
    };
    let mut report = text::table(&members.iter().map(row).collect::<Vec<_>>());
    let live: BTreeSet<_> = members.iter().filter_map(|member| member.rank).collect();
    if let Some(ranks) = test.ranks().filter(|_| !live.is_empty()) {
        let absent: Vec<_> = (0..ranks.min(1 << 20)).filter(|rank| !live.contains(rank)).collect();
        let fate = if test.command.remote { "on other hosts or gone" } else { "already gone" };
        if !absent.is_empty() {
            report += &format!("  {fate}: {}\n", text::listed("rank", &absent));
        }
    }
    report.trim_end().into()
}

/// Whose stacks to take: each rank's test program, or every process if none is a rank.
fn suspects<'a>(members: &'a [Member], test: &Test) -> Vec<&'a Member> {
    if members.iter().all(|member| member.rank.is_none()) {
        return members.iter().filter(|_| !test.command.launcher.is_external()).collect();
    }
    let executable = test.command.executable_name().unwrap_or_default();
    let pick = |of_one_rank: &'a [Member]| {
        let is_program = |member: &&Member| executable.starts_with(&member.process.name);
        // Behind a wrapper that we do not know, the program is the innermost process.
        let program =
            of_one_rank.iter().rfind(is_program).filter(|member| !is_shell(&member.process));
        program.or(of_one_rank.last()).filter(|member| member.rank.is_some())
    };
    members.chunk_by(|a, b| a.rank == b.rank).filter_map(pick).collect()
}

/// One line for each distinct stack, the commonest first.
fn fold(stacks: &[(&Member, Stack)]) -> String {
    let noun = if stacks.iter().any(|(member, _)| member.rank.is_some()) { "rank" } else { "pid" };
    let mut groups: Vec<(&Stack, Vec<usize>)> = Vec::new();
    for (member, stack) in stacks {
        let number = member.rank.unwrap_or(member.process.pid.as_raw_pid() as usize);
        match groups.iter_mut().find(|(known, _)| *known == stack) {
            Some((_, numbers)) => numbers.push(number),
            None => groups.push((stack, vec![number])),
        }
    }
    groups.sort_by_key(|(_, numbers)| std::cmp::Reverse(numbers.len()));
    let majority = groups.first().map_or(0, |(_, numbers)| numbers.len());
    let line = |(stack, numbers): &(&Stack, Vec<usize>)| {
        let shown = match stack {
            Ok(frames) if frames.len() > DEEPEST => frames[..DEEPEST].join(" < ") + " < ...",
            Ok(frames) => frames.join(" < "),
            Err(NoStack::Failed(why)) => format!("no stack ({why})"),
            Err(NoStack::LeftAlone(call)) => {
                format!("left alone, as taking its stack would interrupt {call}")
            }
        };
        let is_odd = stack.is_ok() && groups.len() == 2 && numbers.len() == 1 && majority > 1;
        format!(
            "  {}: {shown}{}",
            text::listed(noun, numbers),
            if is_odd { "   <-- the odd one out" } else { "" }
        )
    };
    text::join(groups.iter().map(line), "\n")
}

fn is_shell(process: &Process) -> bool {
    let program = process.path("exe").and_then(|link| link.read_link().ok());
    program.is_some_and(|file| crate::command::is_shell(file.as_os_str().as_encoded_bytes()))
}
