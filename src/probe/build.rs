//! What a library's probe, such as `rocshmem_info`, says about how it was built.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use crate::base::env::is_executable;
use crate::base::{console, sys};
use crate::command::Command;
use crate::probe;
use crate::probe::cache::{self, Failure};

const PROBE_DEADLINE: Duration = Duration::from_secs(20);

/// A probe's rows, as `KEY:VALUE` lines.
pub struct Build(String);

impl Build {
    /// Keeps the `KEY : VALUE` rows of `output`, which may be framed by `#`.
    fn rows(output: &str) -> String {
        let rows = output.lines().filter_map(|line| {
            let (key, value) = line.trim().trim_matches('#').split_once(':')?;
            Some(key.trim())
                .filter(|key| !key.is_empty())
                .map(|key| format!("{key}:{}\n", value.trim()))
        });
        rows.collect()
    }

    pub fn row(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))
    }
}

/// A probe's file, and the `LD_LIBRARY_PATH` that it runs with.
type Question = (PathBuf, Option<OsString>);

/// What each probe has answered in this process, so that a broken one is tried and blamed once.
#[derive(Default)]
pub struct Probes(RefCell<BTreeMap<Question, Option<Rc<Build>>>>);

impl Probes {
    /// The answer of the probe at `file`, which should have one of the `expected` rows.
    pub fn build(&self, file: PathBuf, command: &Command, expected: &[&str]) -> Option<Rc<Build>> {
        let mut answers = self.0.borrow_mut();
        let answer = answers.entry((file, command.env.get("LD_LIBRARY_PATH")));
        answer
            .or_insert_with_key(|(file, libraries)| ask(file, libraries.as_ref(), expected))
            .clone()
    }
}

/// The first of `probes` that exists, relative to the folder of the command's executable.
pub fn find(command: &Command, probes: &[impl AsRef<Path>]) -> Option<PathBuf> {
    let executable = (!probes.is_empty()).then(|| command.executable_file())??;
    let folder = executable.parent()?;
    probes.iter().map(|probe| folder.join(probe)).find(|file| is_executable(file))
}

fn ask(file: &Path, libraries: Option<&OsString>, expected: &[&str]) -> Option<Rc<Build>> {
    let run = || {
        let output = probe::run(&[file.into()], PROBE_DEADLINE, || {
            sys::set_variable("LD_LIBRARY_PATH".as_ref(), &libraries.cloned().unwrap_or_default());
        })?;
        let rows = Build::rows(&output);
        if rows.is_empty() { Err(Failure::Other("printed no rows".into())) } else { Ok(rows) }
    };
    // Tests in different folders reach one probe by different paths.
    let question = format!("{:?} {libraries:?}", file.canonicalize().as_deref().unwrap_or(file));
    let complain = |what: &dyn std::fmt::Display| {
        console::warn(format_args!("the probe {} {what}; the backend is unknown", file.display()));
    };
    let rows = cache::remember(&question, &cache::file_stamp(file), run);
    let build = Build(rows.inspect_err(|failure| complain(failure)).ok()?);
    if !expected.is_empty() && expected.iter().all(|row| build.row(row).is_none()) {
        complain(&"printed no row about any backend");
    }
    Some(Rc::new(build))
}
