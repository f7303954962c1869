//! Rules files: what they hold, and loading one with all that it includes.

pub(crate) mod backend;
mod built_in;
pub(crate) mod condition;
mod entry;
pub mod glob;
mod origin;
mod parse;
pub mod pattern;
mod rule;

use std::fmt;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::base::text;
use backend::Detection;
pub use origin::Origin;
pub use parse::parse;
pub use rule::{Actions, Rule, RulesFile};

const DEEPEST_INCLUDE: usize = 8;

pub(crate) struct Rules {
    pub backend: Detection,
    pub rules: Vec<Rule>,
}

impl Rules {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut loader = Loader::default();
        match path {
            Some(path) => loader.add_file(path, None)?,
            None => loader.add_built_in(),
        }
        let backend = loader.backend.or_else(|| built_in::file().backend).unwrap_or_default();
        Ok(Self { backend, rules: loader.rules })
    }
}

#[derive(Default)]
struct Loader {
    backend: Option<Detection>,
    rules: Vec<Rule>,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    /// A file counts once, however many others include it.
    done: Vec<PathBuf>,
    has_built_in: bool,
}

impl Loader {
    fn add_built_in(&mut self) {
        if !std::mem::replace(&mut self.has_built_in, true) {
            self.add(built_in::file());
        }
    }

    fn add_file(&mut self, path: &Path, included_at: Option<&Origin>) -> Result<()> {
        let identity = path.canonicalize().unwrap_or_else(|_| path.into());
        let blame = |cause: &dyn fmt::Display| match included_at {
            Some(origin) => Error::at_line(&origin.file, origin.line, cause),
            None => Error::in_file(path, cause),
        };
        if self.open.contains(&identity) {
            return Err(blame(&format_args!("including {} makes a cycle", path.display())));
        } else if self.open.len() > DEEPEST_INCLUDE {
            return Err(blame(&format_args!(
                "includes are nested over the limit of {DEEPEST_INCLUDE} deep"
            )));
        } else if self.done.contains(&identity) {
            return Ok(());
        }
        let text = text::read(path, text::CONFIG_LIMIT_MIB).map_err(|error| match error {
            Error::Io { .. } if included_at.is_some() => blame(&error),
            other => other,
        })?;
        let file = parse(&text, path)?;
        self.open.push(identity);
        for (name, origin) in &file.includes {
            match name.as_str() {
                built_in::NAME => self.add_built_in(),
                _ => self.add_file(&path.with_file_name("").join(name), Some(origin))?,
            }
        }
        self.done.extend(self.open.pop());
        self.add(file);
        Ok(())
    }

    fn add(&mut self, mut file: RulesFile) {
        self.backend = file.backend.or(self.backend.take());
        if self.rules.is_empty() {
            self.rules = file.rules;
        } else {
            self.rules.append(&mut file.rules);
        }
    }
}
