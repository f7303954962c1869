//! `--matrix FILE`: each entry of a JSON test matrix, run in turn like any other test.

mod file;
mod setup;
pub mod template;

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

pub use file::Matrix;
use setup::Setup;

use crate::base::env::Env;
use crate::base::error::Result;
use crate::base::exit::Exit;
use crate::base::{console, text};
use crate::cli::{Format, Invocation};
use crate::plan::Site;
use crate::record::{Tally, Verdict};
use crate::run::{self, IfUnfit};
use crate::tools::explain::{Action, Explanation};

fn read(path: &Path) -> Result<Matrix> {
    Matrix::parse(&text::read(path, text::CONFIG_LIMIT_MIB)?, path)
}

/// Everything that could stop the whole matrix is found here, before any entry runs.
fn set_up<'a>(matrix: &'a Matrix, call: &Invocation, site: &Site) -> Result<Setup<'a>> {
    let setup = Setup::new(matrix, call)?;
    site.rules(setup.options(), &Env::default())?;
    if let Some(folder) = setup.debug_folder.as_ref().filter(|_| !call.explain)
        && let Err(cause) = std::fs::create_dir_all(folder)
    {
        console::warn(format_args!("cannot create {}: {cause}", folder.display()));
    }
    // The tests are not kept, since all that we hold makes each watchdog dearer to fork.
    for entry in &matrix.tests {
        setup.prepare(entry)?;
    }
    Ok(setup)
}

pub(crate) fn run(path: &Path, call: &Invocation, site: &Site) -> Result<Exit> {
    let matrix = read(path)?;
    let setup = set_up(&matrix, call, site)?;
    let (mut tally, mut failures, mut cancelled) = (Tally::default(), Vec::new(), None);
    for (number, entry) in (1..).zip(&matrix.tests) {
        let (test, fault) = &setup.prepare(entry)?;
        let (name, started) = (test.name(), Instant::now());
        let outcome = match fault {
            Some(fault) => run::refuse(test, fault),
            // A matrix is written for its machine, so too few GPUs is no reason to skip.
            None => run::test(test, site, IfUnfit::Fail),
        };
        let (verdict, seconds) = (outcome.verdict, started.elapsed().as_secs_f64());
        console::say(format_args!(
            "[{number}/{}] {name}: {verdict} in {seconds:.2}s",
            matrix.tests.len()
        ));
        tally.add(verdict);
        if verdict.is_failure() {
            failures.push([verdict.to_string(), name.into(), outcome.reason.unwrap_or_default()]);
        }
        if verdict == Verdict::Cancelled {
            cancelled = Some(outcome.exit);
            break;
        }
    }
    let summary = format!("{}{tally}", text::table(&failures));
    // The summary waits for its reader, as no deadline is left to keep.
    let _ = io::stderr().write_all(console::own_line(summary).as_bytes());
    Ok(cancelled.unwrap_or(Exit::success_if(tally.is_success())))
}

pub(crate) fn explain(path: &Path, call: &Invocation, site: &Site) -> Result<Exit> {
    let matrix = read(path)?;
    let setup = set_up(&matrix, call, site)?;
    let entries = matrix.tests.iter().map(|entry| setup.prepare(entry));
    let entries = entries.collect::<Result<Vec<_>>>()?;
    let mut explanations = Vec::new();
    for (test, fault) in &entries {
        let mut shown = Explanation::of(test, site)?;
        if fault.is_some() || shown.unfit {
            (shown.action, shown.reason) = (Action::Error, fault.clone().or(shown.reason));
        }
        explanations.push(shown);
    }
    console::output(|out| {
        explanations.iter().try_for_each(|shown| match call.format {
            Format::Json => console::json_line(out, shown),
            _ if shown.command.is_empty() => writeln!(out, "{}", shown.headline()),
            _ => writeln!(out, "{}\n  {}", shown.headline(), text::shell_line(&shown.command)),
        })
    })
}
