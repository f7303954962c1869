//! Finding each test's own record in the baseline.
//!
//! Two nights seldom run in the same folder or on the same host, and a test with no name is known
//! by a hash of its paths. So tests are paired in rounds, each less exact than the one before.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use xxhash_rust::xxh64::xxh64;

use super::entry::ReportEntry;
use crate::record::Verdict;

/// A test's record in the baseline and now. At least one of them is there.
pub type Pair<'a> = (Option<&'a ReportEntry>, Option<&'a ReportEntry>);

/// What two records must share, besides their log folder.
#[derive(Clone, Copy, PartialEq)]
enum Likeness {
    /// Several hosts' folders may hold the same test, and this keeps equal results together.
    IdentityAndVerdict,
    Identity,
    /// As far as it can be told, if the whole tree had another path.
    NameAndCommand,
    NameAndRanks,
    Name,
    /// All that a damaged record has.
    FileName,
}

const ROUNDS: [Likeness; 6] = {
    use Likeness::*;
    [IdentityAndVerdict, Identity, NameAndCommand, NameAndRanks, Name, FileName]
};

/// The tests of one night, each with whether it has been paired.
struct Night<'a> {
    tests: Vec<&'a ReportEntry>,
    is_paired: Vec<bool>,
    /// Its log folders that the other night has too.
    shared_folders: &'a HashSet<&'a Path>,
}

/// Tonight's tests in their order, and then those that only the baseline has.
pub fn pair<'a>(earlier: &'a [ReportEntry], tonight: &'a [ReportEntry]) -> Vec<Pair<'a>> {
    let (earlier, tonight) = (one_run_each(earlier), one_run_each(tonight));
    let shared_folders = &folders_of(&earlier) & &folders_of(&tonight);
    let mut old = Night::new(&earlier, &shared_folders);
    let mut new = Night::new(&tonight, &shared_folders);
    let mut pairs: Vec<Pair> = tonight.iter().map(|test| (None, Some(*test))).collect();

    for likeness in ROUNDS {
        if !old.is_paired.contains(&false) || !new.is_paired.contains(&false) {
            break;
        }
        let mut candidates = old.unpaired_by(likeness);
        for (key, seekers) in new.unpaired_by(likeness) {
            for (before, now) in candidates.remove(&key).into_iter().flatten().zip(seekers) {
                let verdicts = [earlier[before].record.verdict, tonight[now].record.verdict];
                if likeness != Likeness::FileName || verdicts.contains(&Verdict::Damaged) {
                    pairs[now].0 = Some(earlier[before]);
                    (old.is_paired[before], new.is_paired[now]) = (true, true);
                }
            }
        }
    }
    let gone = earlier.iter().zip(old.is_paired).filter(|(_, is_paired)| !is_paired);
    pairs.extend(gone.map(|(test, _)| (Some(*test), None)));
    pairs
}

/// Of the runs of one test that overlapped, a failure stands for all. `tests` are sorted.
fn one_run_each(tests: &[ReportEntry]) -> Vec<&ReportEntry> {
    let mut chosen: Vec<&ReportEntry> = Vec::new();
    for test in tests.iter().filter(|test| test.record.verdict != Verdict::Missing) {
        match chosen.last_mut().filter(|last| last.title == test.title) {
            Some(last) if last.record.verdict.is_failure() => {}
            Some(last) => *last = test,
            None => chosen.push(test),
        }
    }
    chosen
}

fn folders_of<'a>(tests: &[&'a ReportEntry]) -> HashSet<&'a Path> {
    tests.iter().map(|test| &*test.place.below_root).collect()
}

impl<'a> Night<'a> {
    fn new(tests: &[&'a ReportEntry], shared_folders: &'a HashSet<&'a Path>) -> Self {
        Self { tests: tests.into(), is_paired: vec![false; tests.len()], shared_folders }
    }

    /// The positions of the tests that are still unpaired, by their keys.
    fn unpaired_by(&self, likeness: Likeness) -> HashMap<u64, Vec<usize>> {
        // A name says which test it is only if no other test has it, paired or not.
        let must_be_unique = matches!(likeness, Likeness::NameAndRanks | Likeness::Name);
        let mut positions: HashMap<_, Vec<_>> = HashMap::new();
        for (position, test) in self.tests.iter().enumerate() {
            if must_be_unique || !self.is_paired[position] {
                positions.entry(self.key(test, likeness)).or_default().push(position);
            }
        }
        if must_be_unique {
            positions.retain(|_, found| matches!(found[..], [only] if !self.is_paired[only]));
        }
        positions
    }

    fn key(&self, test: &ReportEntry, likeness: Likeness) -> u64 {
        let record = &test.record;
        let identity = || format!("{} {:?}", test.record.title(), record.variant);
        let name = || without_tree(&record.title(), test);
        let what = match likeness {
            Likeness::IdentityAndVerdict => format!("{} {}", identity(), record.verdict),
            Likeness::Identity => identity(),
            Likeness::NameAndCommand => {
                let command = without_tree(&record.command.join("\0"), test);
                format!("{} {:?} {:?} {command}", name(), record.ranks, record.backend)
            }
            Likeness::NameAndRanks => format!("{} {:?}", name(), record.ranks),
            Likeness::Name => name(),
            Likeness::FileName => test.stem.clone(),
        };
        // A folder that only one night has may be named after a host or a date. Its tests are
        // looked for in all such folders, but a run on another backend is another test.
        let folder = &*test.place.below_root;
        let place = match self.shared_folders.contains(folder) {
            true => xxh64(folder.as_os_str().as_encoded_bytes(), 0),
            false if likeness == Likeness::FileName => 0,
            false => xxh64(record.backend.as_deref().unwrap_or("unknown").as_bytes(), 1),
        };
        xxh64(what.as_bytes(), place)
    }
}

/// `text` with a `~` in place of the test's working folder, and of each folder above that.
fn without_tree(text: &str, test: &ReportEntry) -> String {
    let working_folder = Path::new(test.record.folder.as_deref().unwrap_or_default());
    let mut text = text.to_owned();
    for folder in working_folder.ancestors().filter(|folder| folder.parent().is_some()) {
        text = text.replace(&*folder.to_string_lossy(), "~");
    }
    text
}
