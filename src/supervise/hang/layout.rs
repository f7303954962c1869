//! The words of a hang report, which fits on a screen however many ranks there are.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::census::{Census, Member, Reach};
use crate::base::exit::Exit;
use crate::base::{sort, text};
use crate::roster::{Life, StackLine};

/// Up to this many ranks get a line each, and more are folded into groups.
const MOST_RANKS: usize = 16;
const MOST_GROUPS: usize = 5;
/// Processes listed of one rank, and of those that belong to no rank.
const MOST_BESIDE_RANKS: usize = 4;
/// Processes listed of a test that has no ranks.
const MOST_WITHOUT_RANKS: usize = 32;
const MOST_HOSTS: usize = 3;
const LONGEST_RANK_LIST: usize = 48;

/// Each live process, and the ranks that have none.
pub fn roll_call(census: &Census) -> String {
    let rank_count = census.ranks().count();
    let (mut report, mut rows, mut unlisted) = (String::new(), Vec::new(), 0);
    let mut list = |members: &[Member], most: usize| {
        rows.extend(members.iter().take(most).map(|member| row(census, member)));
        unlisted += members.len().saturating_sub(most);
    };
    if rank_count > MOST_RANKS {
        report = folded_ranks(census);
    } else {
        census.ranks().for_each(|members| list(members, MOST_BESIDE_RANKS));
    }
    list(census.others(), if rank_count > 0 { MOST_BESIDE_RANKS } else { MOST_WITHOUT_RANKS });
    report += &text::table(&rows);
    if unlisted > 0 {
        let _ = writeln!(report, "  and {unlisted} more");
    }
    (report + &absent_ranks(census)).trim_end().into()
}

fn row(census: &Census, member: &Member) -> [String; 6] {
    let one = &member.sighting;
    let host = census.roster.map(|_| format!(" on {}", census.host(member))).unwrap_or_default();
    [
        member.rank.map(|rank| format!("rank {rank}")).unwrap_or_default(),
        format!("pid {}{host}", one.pid),
        one.state.clone(),
        one.cpu_ms.map_or("-".into(), |ms| format!("cpu {:.1}s", ms as f64 / 1000.0)),
        waits_in(member),
        one.command.clone(),
    ]
}

fn waits_in(member: &Member) -> String {
    member.sighting.waits_in.as_ref().map_or("-".into(), |function| format!("in {function}"))
}

/// One line for the ranks whose programs are in the same state.
fn folded_ranks(census: &Census) -> String {
    let doing =
        |one: &Member| [one.sighting.state.clone(), waits_in(one), one.sighting.name.clone()];
    let mut groups = group(census.programs().into_iter().map(|one| (doing(one), one)));
    let rest = cut_middle(&mut groups, MOST_GROUPS);
    let row = |([state, waits_in, name], members): ([String; 3], Vec<&Member>)| {
        let hosts = hosts(members.iter().map(|member| census.host(member)));
        [ranks(members.iter().map(|member| member.rank)), hosts, state, waits_in, name]
    };
    let mut report = text::table(&groups.into_iter().map(row).collect::<Vec<_>>());
    if !rest.is_empty() {
        let _ = writeln!(report, "  in other states: {}", ranks(rest.iter().map(|one| one.rank)));
    }
    report
}

/// The ranks that have ended, or of which we know nothing.
fn absent_ranks(census: &Census) -> String {
    let (lives, mut report) = (&census.lives, String::new());
    let live: BTreeSet<_> = census.members.iter().filter_map(|member| member.rank).collect();
    let has_keepers = census.roster.is_some_and(|roster| roster.has_keepers());
    let fate = |life: &Life| match life.end.as_ref().map(|end| end.status) {
        Some(Exit::Code(code)) => Some(("already gone", format!(", with exit code {code}"))),
        Some(signal) => Some(("already gone", format!(", killed by {signal}"))),
        None if life.place.rank.is_none_or(|rank| live.contains(&rank)) => None,
        None if has_keepers && !life.has_keeper_left => Some(("no answer from", String::new())),
        None => Some(("already gone", ", killed from outside".into())),
    };
    let mut groups = group(lives.iter().filter_map(|life| Some((fate(life)?, life))));
    let rest = cut_middle(&mut groups, most_groups(lives.len()));
    let rest = (!rest.is_empty()).then(|| (("also absent", String::new()), rest));
    for ((what, how), lives) in groups.into_iter().chain(rest) {
        let ranks = ranks(lives.iter().map(|life| life.place.rank));
        let hosts = hosts(lives.iter().map(|life| &*life.place.host));
        let _ = writeln!(report, "  {what}: {ranks} {hosts}{how}");
    }

    let fate = match census.roster {
        Some(_) => "never heard from",
        None if live.is_empty() => return report,
        None if census.test.command.remote => "on other hosts or gone",
        None => "already gone",
    };
    let heard: BTreeSet<_> = lives.iter().filter_map(|life| life.place.rank).chain(live).collect();
    let size = lives.iter().filter_map(|life| life.place.size).max().or(census.test.ranks());
    let unheard: Vec<_> =
        (0..size.unwrap_or(0).min(1 << 20)).filter(|rank| !heard.contains(rank)).collect();
    if !unheard.is_empty() && lives.iter().all(|life| life.place.rank.is_some()) {
        let _ = writeln!(report, "  {fate}: {}", numbered("rank", &unheard));
    }
    report
}

/// One line for each distinct stack, the commonest first.
pub fn stacks(census: &Census, stacks: &[(&Member, StackLine)]) -> String {
    let who = |members: &[&Member]| match members.iter().any(|member| member.is_of_a_rank()) {
        true => ranks(members.iter().map(|member| member.rank)),
        false => {
            let pids: Vec<_> = members.iter().map(|one| one.sighting.pid as usize).collect();
            numbered("pid", &pids)
        }
    };
    let mut groups = group(stacks.iter().map(|(member, stack)| (stack, *member)));
    let has_one_majority = groups.len() == 2 && groups[0].1.len() > 1;
    let rest = cut_middle(&mut groups, most_groups(stacks.len()));
    let mut report = String::new();
    for (stack, members) in &groups {
        let shown = match stack {
            StackLine::Taken(frames) if has_one_majority && members.len() == 1 => {
                format!("{frames}   <-- the odd one out")
            }
            StackLine::Taken(frames) => frames.clone(),
            StackLine::Failed(why) => format!("no stack ({why})"),
            StackLine::LeftAlone(call) => {
                format!("left alone, as taking its stack would interrupt {call}")
            }
        };
        let host = match members[..] {
            [only] if matches!(only.reach, Reach::Far(_)) => format!(" (on {})", census.host(only)),
            _ => String::new(),
        };
        let _ = writeln!(report, "  {}: {shown}{host}", who(members));
    }
    if !rest.is_empty() {
        let _ = writeln!(report, "  {}: other stacks", who(&rest));
    }
    report.trim_end().into()
}

fn most_groups(ranks: usize) -> usize {
    if ranks > MOST_RANKS { MOST_GROUPS } else { MOST_RANKS }
}

/// The items that share each key, the largest group first.
fn group<Key: PartialEq, T>(items: impl Iterator<Item = (Key, T)>) -> Vec<(Key, Vec<T>)> {
    let mut groups: Vec<(Key, Vec<T>)> = Vec::new();
    for (key, item) in items {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, items)) => items.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    sort::by_key(&mut groups, |(_, items)| std::cmp::Reverse(items.len()));
    groups
}

/// Keeps the largest groups and the smallest, where a culprit is likeliest. Gives the others' items.
fn cut_middle<Key, T>(groups: &mut Vec<(Key, Vec<T>)>, most: usize) -> Vec<T> {
    let Some(excess) = groups.len().checked_sub(most) else { return Vec::new() };
    groups.drain(most / 2..most / 2 + excess).flat_map(|(_, items)| items).collect()
}

/// `ranks 0-1,3`, or how many if their numbers are unknown.
fn ranks(numbers: impl ExactSizeIterator<Item = Option<usize>>) -> String {
    let count = numbers.len();
    match numbers.collect::<Option<BTreeSet<_>>>() {
        Some(numbers) => numbered("rank", &Vec::from_iter(numbers)),
        None => text::count(count, "rank").to_string(),
    }
}

fn numbered(noun: &str, numbers: &[usize]) -> String {
    let list = text::listed(noun, numbers);
    match list.get(..LONGEST_RANK_LIST).and_then(|start| start.rsplit_once(',')) {
        Some((start, _)) => format!("{start},... ({} in all)", numbers.len()),
        None => list,
    }
}

fn hosts<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: BTreeSet<_> = names.collect();
    match names.len() {
        ..=MOST_HOSTS => format!("on {}", text::join(names, ",")),
        count => format!("on {count} hosts"),
    }
}
