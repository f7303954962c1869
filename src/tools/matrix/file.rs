//! The JSON of a matrix file: RCCL's schema, plus kinds that a project defines itself.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::base::error::{Error, Result, did_you_mean};
use crate::base::text;

const BUILT_IN_KINDS: &str = include_str!("kinds.json");

/// As in RCCL's parser, a missing key is empty and an unknown one is ignored.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Matrix {
    #[serde(deserialize_with = "words")]
    pub mca: Vec<String>,
    #[serde(deserialize_with = "items")]
    pub debug_env: Vec<String>,
    pub kinds: BTreeMap<String, Kind>,
    pub tests: Vec<MatrixEntry>,
    /// RCCL's CI gates on these. Here every failure counts, so the names are only checked.
    #[serde(deserialize_with = "items")]
    gating_tests: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a test: an object with `name`, `kind` and `bin`")]
pub struct MatrixEntry {
    pub name: String,
    pub kind: String,
    pub bin: String,
    #[serde(deserialize_with = "items")]
    pub env: Vec<String>,
    #[serde(deserialize_with = "words")]
    pub args: Vec<String>,
    /// Values for the kind's templates.
    pub vars: BTreeMap<String, String>,
}

/// Every string here is a template.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a kind: an object with a `command`")]
pub struct Kind {
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
    /// It must exist.
    pub file: Option<String>,
    pub timeout: Option<Scalar>,
    pub gpus: Option<Scalar>,
    #[serde(default)]
    pub gpu_per_rank: bool,
    #[serde(rename = "_comment")]
    _comment: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a number")]
pub enum Scalar {
    Text(String),
    Number(f64),
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Strings {
    One(String),
    Many(Vec<String>),
    Null,
}

/// A string is split at white space, with no quoting; a list's items stay whole.
fn words<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<String>, D::Error> {
    Ok(match Strings::deserialize(json)? {
        Strings::One(text) => text.split_whitespace().map(String::from).collect(),
        Strings::Many(words) => words,
        Strings::Null => Vec::new(),
    })
}

/// A string is a list of one.
fn items<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<String>, D::Error> {
    let items = match Strings::deserialize(json)? {
        Strings::One(item) => vec![item],
        Strings::Many(items) => items,
        Strings::Null => Vec::new(),
    };
    Ok(items
        .iter()
        .map(|item| item.trim())
        .filter(|item| !item.is_empty())
        .map(String::from)
        .collect())
}

impl Matrix {
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        check_shape(text, path)?;
        let mut matrix: Self =
            serde_json::from_str(text).map_err(|cause| Error::json(path, &cause))?;
        if !matrix.tests.is_empty() && matrix.tests.iter().all(|entry| entry.kind.is_empty()) {
            return Err(of_another_shape(path, "none of its `tests` has a `kind`"));
        }
        let mut kinds: BTreeMap<_, _> =
            serde_json::from_str(BUILT_IN_KINDS).expect("the built-in kinds are valid");
        kinds.append(&mut matrix.kinds);
        matrix.kinds = kinds;
        for (number, entry) in (1..).zip(&mut matrix.tests) {
            (entry.kind, entry.bin) = (entry.kind.trim().into(), entry.bin.trim().into());
            let name = [entry.name.trim(), &entry.bin].into_iter().find(|name| !name.is_empty());
            entry.name = name.map_or_else(|| format!("entry {number}"), String::from);
        }
        matrix.make_names_unique();
        matrix.check_gating_tests(path)?;
        Ok(matrix)
    }

    /// Each entry needs a name of its own, or its log would replace another's.
    fn make_names_unique(&mut self) {
        // Copies of the names would leave the heap full of holes, which makes each fork dearer.
        let mut taken: HashSet<Cow<str>> = HashSet::with_capacity(self.tests.len());
        let (mut uses, mut new_names) = (HashMap::new(), Vec::new());
        for (position, entry) in self.tests.iter().enumerate() {
            let mut name = Cow::from(&entry.name);
            while !taken.insert(name.clone()) {
                let count: &mut usize = uses.entry(&entry.name).or_insert(1);
                *count += 1;
                name = format!("{}#{count}", entry.name).into();
            }
            if let Cow::Owned(name) = name {
                new_names.push((position, name));
            }
        }
        for (position, name) in new_names {
            self.tests[position].name = name;
        }
    }

    /// A test that was renamed would otherwise drop out of the gate unnoticed.
    fn check_gating_tests(&self, path: &Path) -> Result<()> {
        let names = || self.tests.iter().map(|entry| entry.name.as_str());
        let known: HashSet<_> = names().collect();
        let stale: Vec<_> =
            self.gating_tests.iter().filter(|name| !known.contains(name.as_str())).collect();
        let hint = match stale[..] {
            [] => return Ok(()),
            [only] => did_you_mean(only, names()),
            _ => String::new(),
        };
        let cause = format!("`gating_tests` names what `tests` lacks: {}{hint}", quoted(stale));
        Err(Error::in_file(path, cause))
    }
}

/// Since unknown keys are ignored, any other JSON file would pass for a matrix of no tests.
fn check_shape(text: &str, path: &Path) -> Result<()> {
    let keys: BTreeMap<String, IgnoredAny> = match serde_json::from_str(text) {
        Ok(keys) => keys,
        Err(cause) if cause.is_data() => return Err(of_another_shape(path, "it is no object")),
        Err(cause) => return Err(Error::json(path, &cause)),
    };
    match keys.len() {
        _ if keys.contains_key("tests") => Ok(()),
        0 => Err(of_another_shape(path, "it has no keys")),
        _ => Err(of_another_shape(path, &format!("it has only {}", quoted(keys.keys())))),
    }
}

fn of_another_shape(path: &Path, finding: &str) -> Error {
    let expected = "an object with a list of `tests`, each with a `name`, `kind` and `bin`";
    Error::in_file(path, format_args!("not a test matrix: {finding}; expected {expected}"))
}

fn quoted<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    text::excerpt(&text::join(names.into_iter().map(|name| format!("`{name}`")), ", "), 1000)
}
