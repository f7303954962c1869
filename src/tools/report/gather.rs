//! Choosing a report's tests: the records of the run in question, with the gaps filled in.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::entry::{Place, ReportEntry};
use super::{search, titles};
use crate::base::error::Result;
use crate::base::{sort, text};
use crate::cli::Invocation;
use crate::record::{self, Moment, Record, Verdict};
use crate::tools::list;

/// The tests in the order of their names, and how many `--since` left out.
pub fn tests(folder: &Path, call: &Invocation) -> Result<(Vec<ReportEntry>, usize)> {
    let mut tests = latest_records(folder, call.baseline.as_deref())?;
    let all = tests.len();
    drop_older(&mut tests, call, SystemTime::now());
    let left_out = all - tests.len();
    if let Some(list) = &call.tests {
        let place = Place::new(folder, folder);
        let missing = missing(&tests, list, call)?.into_iter();
        tests.extend(missing.map(|record| ReportEntry::new(record, place.clone(), String::new())));
    }
    put_in_order(&mut tests);
    Ok((tests, left_out))
}

/// The tests that those of `report_folder` are compared with, in the order of their names.
pub fn baseline(
    folder: &Path,
    report_folder: &Path,
    call: &Invocation,
) -> Result<Vec<ReportEntry>> {
    let mut tests = latest_records(folder, Some(report_folder))?;
    if let Some(Moment(its_end)) = ReportEntry::last_end(&tests) {
        drop_older(&mut tests, call, its_end);
    }
    put_in_order(&mut tests);
    Ok(tests)
}

/// The other night's folder is left out, if it lies inside this one.
fn latest_records(folder: &Path, other_night: Option<&Path>) -> Result<Vec<ReportEntry>> {
    let way_down = other_night.and_then(|other| way_down(folder, other));
    let mut tests = search::records_under(folder, way_down.map(|way| folder.join(way)))?;
    drop_replaced(&mut tests);
    Ok(tests)
}

fn way_down(outer: &Path, inner: &Path) -> Option<PathBuf> {
    let (outer, inner) = (outer.canonicalize().ok()?, inner.canonicalize().ok()?);
    inner.strip_prefix(outer).ok().map(PathBuf::from)
}

/// Applies `--since`, counting back from `end`.
fn drop_older(tests: &mut Vec<ReportEntry>, call: &Invocation, end: SystemTime) {
    if let Some(cutoff) = call.since.and_then(|since| end.checked_sub(since)) {
        tests.retain(|test| test.record.ended().is_none_or(|ended| ended.0 >= cutoff));
    }
}

fn put_in_order(tests: &mut [ReportEntry]) {
    // Entries are large, and this way each is moved once.
    tests.sort_by_cached_key(|ReportEntry { record, place, .. }| {
        (record.name.clone(), record.rank, place.below_root.clone(), record.started)
    });
    titles::tell_apart(tests);
}

/// A rerun overwrites one record of its test. It replaces the others too: those of runs that once
/// overlapped, and those that it may not write to.
fn drop_replaced(tests: &mut Vec<ReportEntry>) {
    let may_have_second = |test: &ReportEntry| test.record.variant.is_some() || is_copy(test);
    if !tests.iter().any(may_have_second) {
        return;
    }
    let mut last_reruns = HashMap::new();
    for test in &*tests {
        if let Some(moment) = replaces_until(test) {
            let last = last_reruns.entry(identity(test)).or_insert((moment, test.stem.clone()));
            if moment > last.0 {
                *last = (moment, test.stem.clone());
            }
        }
    }
    tests.retain(|test| match (last_reruns.get(&identity(test)), test.record.ended()) {
        (Some((rerun, stem)), Some(ended)) if *stem != test.stem && ended < *rerun => is_live(test),
        _ => true,
    });
}

fn is_copy(test: &ReportEntry) -> bool {
    record::without_copy_number(&test.stem) != test.stem
}

fn replaces_until(test: &ReportEntry) -> Option<Moment> {
    match &test.record {
        record if record.verdict == Verdict::Damaged => None,
        record if record.is_of_first_release() => record.started.filter(|_| !is_copy(test)),
        record => record.replaces_until,
    }
}

/// The same for all records of a test. It is made of file names, which a damaged record has too.
fn identity(ReportEntry { record, place, stem, .. }: &ReportEntry) -> PathBuf {
    let stem = match &record.variant {
        Some(variant) => record::variant_stem(&record.name, variant, record.rank),
        None => record::without_copy_number(stem).into(),
    };
    place.path.join(stem)
}

/// Whether its run is still going, and so holds the record's lock.
fn is_live(test: &ReportEntry) -> bool {
    matches!(test.record.verdict, Verdict::Running | Verdict::Damaged)
        && record::open_unfollowed(&test.record_path(), false)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A record for each test in `list` that has none.
fn missing(tests: &[ReportEntry], list: &Path, call: &Invocation) -> Result<Vec<Record>> {
    let mut recorded: HashMap<&str, Vec<&Record>> = HashMap::new();
    for ReportEntry { record, .. } in tests {
        recorded.entry(&record.name).or_default().push(record);
    }
    let mut missing = Vec::new();
    for (name, mut commands) in listed_commands(list, call)? {
        let records = recorded.remove(&*name).unwrap_or_default();
        // A record's command may have words that a rule added, so the number decides how many are
        // missing, and the words only which.
        let variants: HashSet<_> = records.iter().map(|record| &record.variant).collect();
        let shortfall = commands.len().saturating_sub(variants.len());
        if shortfall > 0 {
            let ran: HashSet<_> = records.iter().map(|record| &record.command).collect();
            sort::by_key(&mut commands, |command| ran.contains(command));
        }
        missing.extend(commands.into_iter().take(shortfall).map(|command| Record {
            reason: Some("it is listed, but has no record".into()),
            command,
            ..Record::new(name.clone(), Verdict::Missing)
        }));
    }
    Ok(missing)
}

/// For each name, the command of each test that implies it, and an empty one if a test was given it.
fn listed_commands(list: &Path, call: &Invocation) -> Result<BTreeMap<String, Vec<Vec<String>>>> {
    let mut commands: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut seen = HashSet::new();
    for listed in list::read(list)? {
        if listed.property("DISABLED").is_some_and(|value| value == true) {
            continue;
        }
        let test = listed.wrapped(call)?;
        let name = test.as_ref().map_or(listed.name, |test| test.name().into());
        let unnamed = test.filter(|test| test.command_hash().is_some());
        let command = unnamed.map(|test| text::strings(&test.command.argv)).unwrap_or_default();
        if seen.insert((name.clone(), command.clone())) {
            commands.entry(name).or_default().push(command);
        }
    }
    Ok(commands)
}
