//! What `--rank-logs` and `--crash-stacks` leave of the ranks, and showing it after a failure.

use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::output::Tee;
use crate::base::exit::Exit;
use crate::base::{colour, sort, text};
use crate::plan::Plan;
use crate::record::files::Files;
use crate::record::{self, Verdict, rank_logs};
use crate::roster::{End, Life, Roster};
use crate::verdict::{RankFindings, Ruling};

/// A kind of file in the roster: the last crash in a rank, as text.
pub const CRASH: &str = "crash";
/// Another: why a rank is not traced.
pub const UNTRACED: &str = "untraced";
/// Another: a rank's [`End`], written before it is held up for its stack or its output.
pub const EARLY_END: &str = "early";

const LAST_LINES: usize = 20;
const LAST_BYTES: u64 = 8 << 10;
const MOST_STACKS: usize = 3;

/// The ranks, each with the ending that it would have had if we had not held it up.
pub fn lives(roster: &Roster, plan: &Plan) -> Vec<Life> {
    let mut lives = roster.lives();
    if is_wanted(plan) {
        lives.iter_mut().for_each(take_early_end);
    }
    lives
}

fn is_wanted(plan: &Plan) -> bool {
    plan.settings.rank_logs == Some(true) || plan.settings.crash_stacks == Some(true)
}

fn take_early_end(life: &mut Life) {
    let Ok(note) = fs::read(life.path(EARLY_END)) else { return };
    let Ok(early) = serde_json::from_slice::<End>(&note) else { return };
    match &mut life.end {
        Some(end) if end.status == early.status => end.at = early.at,
        // The launcher ended the rank, or its watcher, while it was held.
        end => *end = Some(early),
    }
}

/// Shows and logs the stacks of a launch that failed, and the last lines of the first rank to fail.
/// Returns that text.
pub fn show(
    roster: &Roster,
    files: &Files,
    plan: &Plan,
    ruling: &Ruling,
    findings: &RankFindings,
    tee: &mut Tee,
) -> Option<String> {
    if !is_wanted(plan) {
        return None;
    }
    let mut lives = roster.lives();
    if let Some(cause) = lives.iter().find_map(|life| read_text(life, UNTRACED)) {
        tee.show_and_log_line(format_args!("rankshim: warning: no crash stacks: {cause}"));
    }
    let verdict = ruling.outcome.verdict;
    if verdict.is_pass() || verdict == Verdict::Skipped {
        return None;
    }
    lives.iter_mut().for_each(take_early_end);
    sort::by_key(&mut lives, |life| failed_at(life).unwrap_or(u64::MAX));
    let stack = |life| Some(format!("rankshim: {}{}", place(life), read_text(life, CRASH)?));
    let stacks = lives.iter().filter_map(stack).take(MOST_STACKS);
    let first_rank = findings.first_failure.as_ref().and_then(|first| first.rank);
    let last_lines = first_rank.and_then(|rank| last_lines(rank, &files.rank_log(rank)?));
    let text = text::join(stacks.chain(last_lines), "\n");
    (!text.is_empty()).then_some(text).inspect(|text| tee.quote(text))
}

fn read_text(life: &Life, kind: &str) -> Option<String> {
    fs::read_to_string(life.path(kind)).ok().filter(|text| !text.is_empty())
}

fn failed_at(life: &Life) -> Option<u64> {
    let end = life.end.as_ref()?;
    (end.status != Exit::SUCCESS && !end.by_launcher).then_some(end.at)
}

fn place(life: &Life) -> String {
    let in_rank = |rank| format!("in rank {rank} on {}, ", life.place.host);
    life.place.rank.map(in_rank).unwrap_or_default()
}

fn last_lines(rank: usize, log: &Path) -> Option<String> {
    let mut file = record::open_unfollowed(log, false).ok()?;
    let start = file.metadata().ok()?.len().saturating_sub(LAST_BYTES);
    let mut end = Vec::new();
    file.seek(SeekFrom::Start(start))
        .and_then(|_| file.take(LAST_BYTES).read_to_end(&mut end))
        .ok()?;
    let end = String::from_utf8_lossy(&colour::strip(&end)).into_owned();
    let mut lines: Vec<_> = end.lines().collect();
    let is_first_cut = start > 0 && lines.len() > 1;
    if is_first_cut || lines.first().is_some_and(|line| rank_logs::is_heading(line)) {
        lines.remove(0);
    }
    if lines.is_empty() {
        return Some(format!("rankshim: rank {rank} printed nothing"));
    }
    let shown = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n  ");
    Some(format!("rankshim: the last lines of rank {rank}, from {}:\n  {shown}", log.display()))
}
