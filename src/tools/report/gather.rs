//! Reading a log folder's records: those of the run in question, with the gaps filled in.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use crate::base::error::{Error, Result};
use crate::base::text;
use crate::cli::Invocation;
use crate::record::{self, Moment, Record, Verdict};
use crate::tools::list;

/// The records by name, and how many `--since` left out.
pub fn records(folder: &Path, call: &Invocation) -> Result<(Vec<Record>, usize)> {
    let unreadable = |cause| Error::io("read the folder", folder, cause);
    let (mut records, mut copies) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let file_name = entry.map_err(unreadable)?.file_name();
        if let Some(stem) = file_name.to_string_lossy().strip_suffix(record::SUFFIX) {
            let record = read(&folder.join(&file_name), stem);
            if is_copy(stem) { &mut copies } else { &mut records }.push(record);
        }
    }
    // A rerun overwrites a test's record, but not that of a second run of the name beside it.
    if !copies.is_empty() {
        let latest: HashMap<_, _> =
            records.iter().map(|record| (record.title(), record.started)).collect();
        let rerun_at =
            |copy: &Record| latest.get(&copy.title()).copied().flatten().map(|moment| moment.0);
        records.extend(copies.into_iter().filter(|copy| rerun_at(copy) <= copy.ended()));
    }

    let all = records.len();
    if let Some(cutoff) = call.since.and_then(|since| SystemTime::now().checked_sub(since)) {
        records.retain(|record| record.ended().is_none_or(|ended| ended >= cutoff));
    }
    let left_out = all - records.len();
    if let Some(list) = &call.tests {
        add_missing(&mut records, list, call)?;
    }
    records.sort_by(|a, b| (&a.name, a.rank, a.started).cmp(&(&b.name, b.rank, b.started)));
    Ok((records, left_out))
}

/// `NAME~2`, as opposed to `NAME~<hash>`.
fn is_copy(stem: &str) -> bool {
    stem.rsplit_once('~')
        .is_some_and(|(_, number)| number.len() < 12 && number.parse::<u32>().is_ok())
}

fn read(path: &Path, stem: &str) -> Record {
    let parse = || {
        if !path.is_file() {
            return Err(Error::in_file(path, "not a file"));
        }
        let text = text::read(path, 64)?;
        match serde_json::from_str::<Record>(&text).map_err(|cause| Error::json(path, &cause))? {
            record if record.version > record::VERSION => Err(Error::in_file(
                path,
                format_args!("version {} needs a newer rankshim", record.version),
            )),
            record => Ok(record),
        }
    };
    let mut record = parse().unwrap_or_else(|cause| Record {
        reason: Some(cause.to_string()),
        started: path
            .metadata()
            .and_then(|file| file.modified())
            .ok()
            .map(|time| Moment(time.max(SystemTime::UNIX_EPOCH))),
        ..Record::new(stem.into(), Verdict::Damaged)
    });
    if record.verdict == Verdict::Running {
        record.reason = Some("it was killed, or has not ended yet".into());
    }
    // The log lies beside the record, wherever the folder has been copied since.
    record.log =
        record.log.map(|_| path.with_file_name(format!("{stem}.log")).to_string_lossy().into());
    record
}

fn add_missing(records: &mut Vec<Record>, list: &Path, call: &Invocation) -> Result<()> {
    let mut known: HashSet<_> = records.iter().map(|record| record.name.clone()).collect();
    for listed in list::read(list)? {
        let is_disabled = listed.property("DISABLED").is_some_and(|value| value == true);
        let name = listed.wrapped(call)?.map_or(listed.name, |test| test.name().into());
        if !is_disabled && known.insert(name.clone()) {
            let reason = Some("it is listed, but has no record".into());
            records.push(Record { reason, ..Record::new(name, Verdict::Missing) });
        }
    }
    Ok(())
}
