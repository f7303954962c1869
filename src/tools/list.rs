//! `--tests FILE`: names one a line, or the output of `ctest --show-only=json-v1`.

use std::ffi::OsString;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::cli::options::Options;
use crate::cli::{self, Invocation, Mode};
use crate::command::Command;
use crate::plan::test::{Test, checked_name};

const LIMIT_MIB: u64 = 256;

#[derive(Deserialize)]
pub struct Listed {
    pub name: String,
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    properties: Vec<Property>,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: Value,
}

pub(crate) fn read(path: &Path) -> Result<Vec<Listed>> {
    parse(&text::read(path, LIMIT_MIB)?, path)
}

pub fn parse(text: &str, path: &Path) -> Result<Vec<Listed>> {
    #[derive(Deserialize)]
    struct Ctest {
        tests: Vec<Listed>,
    }

    let opens_object = |rest: &str| rest.trim_start().starts_with(['"', '}']);
    if text.trim_start().strip_prefix('{').is_some_and(opens_object) {
        return Ok(serde_json::from_str::<Ctest>(text)
            .map_err(|cause| Error::json(path, &cause))?
            .tests);
    }
    let names = (1..)
        .zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim))
        .filter(|(_, name)| !name.is_empty());
    let listed = |(line, name): (usize, &str)| {
        checked_name(name.into()).map_err(|cause| Error::at_line(path, line, cause))?;
        Ok(Listed { name: name.into(), command: Vec::new(), properties: Vec::new() })
    };
    names.map(listed).collect()
}

impl Listed {
    pub(crate) fn property(&self, name: &str) -> Option<&Value> {
        self.properties
            .iter()
            .find(|property| property.name == name)
            .map(|property| &property.value)
    }

    fn strings(&self, property: &str) -> impl Iterator<Item = &str> {
        self.property(property)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    /// The names of the resources that the test asks CTest for.
    pub(crate) fn resource_types(&self) -> impl Iterator<Item = &str> {
        let groups =
            self.property("RESOURCE_GROUPS").and_then(Value::as_array).into_iter().flatten();
        let requirements = groups.filter_map(|group| group["requirements"].as_array()).flatten();
        requirements.filter_map(|requirement| requirement[".type"].as_str())
    }

    /// What CTest will start the test with.
    fn env(&self) -> Env {
        let mut env = Env::default();
        for (name, value) in self.strings("ENVIRONMENT").filter_map(|entry| entry.split_once('=')) {
            env.set(name, value);
        }
        for (name, change) in
            self.strings("ENVIRONMENT_MODIFICATION").filter_map(|entry| entry.split_once('='))
        {
            match change.split_once(':') {
                Some(("set", value)) => env.set(name, value),
                Some(("unset", _)) => env.unset(name),
                _ => {}
            }
        }
        if let Some(folder) = self.property("WORKING_DIRECTORY").and_then(Value::as_str) {
            env.enter(folder);
        }
        env
    }

    pub(crate) fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    fn argv(&self) -> Vec<OsString> {
        self.command.iter().map(OsString::from).collect()
    }

    /// The test as rankshim will see it, if its command is a call of rankshim. The flags of `call`
    /// win over its own.
    pub(crate) fn wrapped(&self, call: &Invocation) -> Result<Option<Test>> {
        if self.command.is_empty() {
            return Ok(None);
        }
        let outer = Command::read(self.argv(), &self.env());
        let is_this_program = || {
            let file = outer.executable().filter(|word| word.as_encoded_bytes().contains(&b'/'))?;
            Some(outer.env.path(file).canonicalize().ok()? == std::env::current_exe().ok()?)
        };
        if outer.executable_name().as_deref() != Some("rankshim") && is_this_program() != Some(true)
        {
            return Ok(None);
        }
        let blame = |cause| Error::Usage(format!("in the command of test {}: {cause}", self.name));
        let mut inner = cli::parse(outer.program_words()[1..].to_vec()).map_err(blame)?;
        if inner.mode != Mode::Test || inner.explain {
            return Ok(None);
        }
        inner.flags.extend_from_slice(&call.flags);
        let mut options = Options::resolve(&inner.flags, &outer.env).map_err(blame)?;
        if call.flags.iter().any(|(spec, _)| spec.flag == "rules") {
            // This path is relative to our folder, not the test's.
            options.rules = options.rules.and_then(|path| std::path::absolute(path).ok());
        }
        Test::new(inner.name, inner.command, outer.env, options).map(Some)
    }

    /// The test as it would run: a name without a command gets that of `call`, and `options`.
    pub(crate) fn into_test(self, call: &Invocation, options: &Options) -> Result<Test> {
        match self.wrapped(call)? {
            Some(test) => Ok(test),
            None => self.into_unwrapped(call, options),
        }
    }

    /// As `into_test`, for a test whose command is no call of rankshim.
    pub(crate) fn into_unwrapped(self, call: &Invocation, options: &Options) -> Result<Test> {
        let (env, argv) =
            (self.env(), if self.command.is_empty() { call.command.clone() } else { self.argv() });
        let mut options = options.clone();
        if !self.properties.is_empty() {
            options.rules = options.rules.and_then(|path| std::path::absolute(path).ok());
        }
        Test::new(Some(self.name.into()), argv, env, options)
    }
}
