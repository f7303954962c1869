//! Titles that tell apart the tests which share a name.

use std::collections::HashSet;
use std::path::Path;

use super::entry::ReportEntry;
use crate::base::text;

/// A longer command is cut down to the words in which it differs from the others.
const LONGEST_WHOLE_COMMAND: usize = 80;

/// `tests` are sorted by name and rank.
pub fn tell_apart(tests: &mut [ReportEntry]) {
    let groups = tests.chunk_by_mut(|a, b| a.title == b.title).filter(|group| group.len() > 1);
    for namesakes in groups {
        let mut notes = vec![Vec::new(); namesakes.len()];
        for aspect in aspects(namesakes) {
            let distinct_before = notes.iter().collect::<HashSet<_>>().len();
            if notes.iter().zip(&aspect).collect::<HashSet<_>>().len() > distinct_before {
                notes.iter_mut().zip(aspect).for_each(|(notes, note)| notes.extend(note));
            }
        }
        for (test, notes) in namesakes.iter_mut().zip(notes).filter(|(_, notes)| !notes.is_empty())
        {
            test.title = format!("{} ({})", test.title, notes.join("; "));
        }
    }
}

/// The ways in which the tests may differ, the most telling first, with a note for each test.
fn aspects(tests: &[ReportEntry]) -> [Vec<Option<String>>; 6] {
    let of_each = |note: &dyn Fn(&ReportEntry) -> Option<String>| tests.iter().map(note).collect();
    // Runs under one given name are of one test, whatever their commands.
    let has_unnamed = tests.iter().any(|test| test.record.variant.is_some());
    let if_unnamed = |note: &dyn Fn(&ReportEntry) -> Option<String>| {
        of_each(&|test| if has_unnamed { note(test) } else { None })
    };
    let place = |test: &ReportEntry| {
        let place = &*test.place.below_root;
        let place = if place.as_os_str().is_empty() { Path::new(".") } else { place };
        Some(format!("in {}", place.display()))
    };
    let shared = shared_ends(tests);
    [
        of_each(&place),
        if_unnamed(&|test| command(&test.record.command, shared)),
        if_unnamed(&|test| Some(format!("from {}", test.record.folder.as_ref()?))),
        if_unnamed(&|test| Some(text::count(test.record.ranks?, "rank"))),
        if_unnamed(&|test| Some(format!("on {}", test.record.backend.as_ref()?))),
        if_unnamed(&|test| test.record.variant.clone()),
    ]
}

/// How many words all the commands have in common at their start, and at their end.
fn shared_ends(tests: &[ReportEntry]) -> (usize, usize) {
    let first = &tests[0].record.command;
    let (mut start, mut end) = (first.len(), first.len());
    for command in tests.iter().map(|test| &test.record.command) {
        let is_same = |(a, b): &(&String, &String)| a == b;
        start = start.min(first.iter().zip(command).take_while(is_same).count());
        end = end.min(first.iter().rev().zip(command.iter().rev()).take_while(is_same).count());
    }
    (start, end)
}

fn command(words: &[String], (shared_start, shared_end): (usize, usize)) -> Option<String> {
    let whole = text::shell_line(words);
    if whole.len() <= LONGEST_WHOLE_COMMAND {
        return (!whole.is_empty()).then_some(whole);
    }
    // The word before the first difference is often the option that it is the value of.
    let from = shared_start.saturating_sub(1);
    let to = (words.len() - shared_end).max(shared_start);
    let (before, after) =
        (if from > 0 { "... " } else { "" }, if to < words.len() { " ..." } else { "" });
    Some(format!("{before}{}{after}", text::shell_line(&words[from..to])))
}
