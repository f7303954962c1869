//! Which backend a test will use: what its variables say, else what the probe finds compiled in.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use crate::base::console;
use crate::base::env::{Env, is_executable};
use crate::command::Command;
use crate::probe;
use crate::probe::cache::{self, Failure};

pub const UNKNOWN: &str = "unknown";
pub const SEVERAL: &str = "multi";
const PROBE_DEADLINE: Duration = Duration::from_secs(20);

/// The `[backend]` table of a rules file.
#[derive(Default)]
pub struct Detection {
    pub variables: Vec<String>,
    pub probes: Vec<String>,
    /// Each backend, in lower case, and the probe's row that says whether it is compiled in.
    pub compiled: Vec<(String, String)>,
}

impl Detection {
    pub fn detect<'a>(&self, env: &Env, build: impl FnOnce() -> Option<&'a Build>) -> String {
        let from_variables = self.variables.iter().find_map(|name| self.named_by(&env.text(name)?));
        let from_probe = || {
            let build = (!self.compiled.is_empty()).then(build)??;
            self.only(|_, row| build.row(row).is_some_and(|value| value.eq_ignore_ascii_case("ON")))
        };
        from_variables.or_else(from_probe).unwrap_or_else(|| UNKNOWN.into())
    }

    /// The backend that a value such as `RO`, `all-ro` or `gda-mlx5` names.
    pub fn named_by(&self, value: &str) -> Option<String> {
        let value = value.trim().to_lowercase();
        if self.compiled.is_empty() {
            return Some(value);
        }
        let is_word = |(at, name): (usize, &str)| {
            !value[..at].ends_with(char::is_alphanumeric)
                && !value[at + name.len()..].starts_with(char::is_alphanumeric)
        };
        let exact = self.only(|name, _| name == value);
        exact.or_else(|| self.only(|name, _| value.match_indices(name).any(is_word)))
    }

    fn only(&self, qualifies: impl Fn(&str, &str) -> bool) -> Option<String> {
        let mut backends = self.compiled.iter().filter(|(name, row)| qualifies(name, row));
        let (first, _) = backends.next()?;
        Some(if backends.next().is_some() { SEVERAL } else { first }.into())
    }
}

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
    pub fn build(&self, command: &Command, detection: &Detection) -> Option<Rc<Build>> {
        let executable = (!detection.probes.is_empty()).then(|| command.executable_file())??;
        let folder = executable.parent()?;
        let file =
            detection.probes.iter().map(|probe| folder.join(probe)).find(|f| is_executable(f))?;
        let mut answers = self.0.borrow_mut();
        let answer = answers.entry((file, command.env.get("LD_LIBRARY_PATH")));
        answer
            .or_insert_with_key(|(file, libraries)| ask(file, libraries.as_ref(), detection))
            .clone()
    }
}

fn ask(file: &Path, libraries: Option<&OsString>, detection: &Detection) -> Option<Rc<Build>> {
    let run = || {
        let output = probe::run(
            &[file.into()],
            Some(libraries.map_or("".as_ref(), |path| &**path)),
            PROBE_DEADLINE,
        )?;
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
    let compiled = &detection.compiled;
    if !compiled.is_empty() && compiled.iter().all(|(_, row)| build.row(row).is_none()) {
        complain(&"printed no row about any backend");
    }
    Some(Rc::new(build))
}
