//! The hang report: each live process of a test, and where the ranks are.

mod stacks;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::base::text;
use crate::command::rank::rank_in;
use crate::plan::Test;
use crate::process::table::{self, Process};
use stacks::Stack;

/// Frames shown of one stack, innermost first.
const DEEPEST: usize = 14;

/// Keeps a whole report within ten seconds.
const STACK_BUDGET: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
pub enum Occasion {
    /// The time is up, and the test is about to be ended.
    Timeout,
    /// The launcher's own limit is `lead` away, and the test may yet pass.
    Early { lead: Duration },
}

/// Whoever the report is for, and keeps the test's output moving while it is made.
pub trait Audience {
    fn announce(&mut self, lines: std::fmt::Arguments);

    /// Passes a moment. Returns false if the report is no longer wanted.
    fn pause(&mut self) -> bool;
}

pub fn report(test: &Test, heading: &str, occasion: Occasion, audience: &mut dyn Audience) {
    let members = members();
    audience
        .announce(format_args!("rankshim: {heading}; still alive:\n{}", roll_call(&members, test)));
    let budget = match occasion {
        Occasion::Timeout => STACK_BUDGET,
        Occasion::Early { lead } => STACK_BUDGET.min(lead * 3 / 4),
    };
    let suspects = suspects(&members, test);
    let processes: Vec<_> = suspects.iter().map(|member| &member.process).collect();
    let stacks = stacks::take(&processes, Instant::now() + budget, || audience.pause());
    let stacks: Vec<_> =
        suspects.into_iter().zip(stacks).filter_map(|(m, stack)| Some((m, stack?))).collect();
    if !stacks.is_empty() {
        audience
            .announce(format_args!("rankshim: stacks, innermost call first:\n{}", fold(stacks)));
    }
}

struct Member {
    process: Process,
    rank: Option<usize>,
}

/// The live processes: ranks in order, then the others.
fn members() -> Vec<Member> {
    let member = |process: Process| Member { rank: rank_in(&process.file("environ")), process };
    let mut members: Vec<_> = table::live_descendants().into_iter().map(member).collect();
    members.sort_by_key(|member| member.rank.unwrap_or(usize::MAX));
    members
}

fn roll_call(members: &[Member], test: &Test) -> String {
    let row = |Member { process, rank }: &Member| {
        let waits_in = String::from_utf8_lossy(&process.file("wchan")).into_owned();
        [
            rank.map(|rank| format!("rank {rank}")).unwrap_or_default(),
            format!("pid {}", process.pid.as_raw_nonzero()),
            process.state().into(),
            format!("cpu {:.1}s", process.cpu_time().as_secs_f64()),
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
            report += &format!("  {fate}: {}\n", listed("rank", &absent));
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
fn fold(stacks: Vec<(&Member, Stack)>) -> String {
    let noun = if stacks.iter().any(|(member, _)| member.rank.is_some()) { "rank" } else { "pid" };
    let mut groups: Vec<(Stack, Vec<usize>)> = Vec::new();
    for (member, stack) in stacks {
        let number = member.rank.unwrap_or(member.process.pid.as_raw_pid() as usize);
        match groups.iter_mut().find(|(known, _)| *known == stack) {
            Some((_, numbers)) => numbers.push(number),
            None => groups.push((stack, vec![number])),
        }
    }
    groups.sort_by_key(|(_, numbers)| std::cmp::Reverse(numbers.len()));
    let majority = groups.first().map_or(0, |(_, numbers)| numbers.len());
    let line = |(stack, numbers): &(Stack, Vec<usize>)| {
        let shown = match stack {
            Ok(frames) if frames.len() > DEEPEST => frames[..DEEPEST].join(" < ") + " < ...",
            Ok(frames) => frames.join(" < "),
            Err(why) => format!("no stack ({why})"),
        };
        let is_odd = stack.is_ok() && groups.len() == 2 && numbers.len() == 1 && majority > 1;
        format!(
            "  {}: {shown}{}",
            listed(noun, numbers),
            if is_odd { "   <-- the odd one out" } else { "" }
        )
    };
    text::join(groups.iter().map(line), "\n")
}

/// `rank 3`, or `ranks 0-2,5`.
fn listed(noun: &str, numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, text::join(runs, ","))
}

fn is_shell(process: &Process) -> bool {
    let interpreter = std::fs::read_link(format!("/proc/{}/exe", process.pid.as_raw_nonzero()));
    interpreter.is_ok_and(|file| crate::command::is_shell(file.as_os_str().as_encoded_bytes()))
}
