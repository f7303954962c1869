//! The JSON of a matrix file: RCCL's schema, plus kinds that a project defines itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Deserializer};

use crate::base::error::{Error, Result};

const BUILT_IN_KINDS: &str = include_str!("kinds.json");

/// As in RCCL's parser, a missing key is empty and an unknown one is ignored.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a list of `tests`")]
pub struct Matrix {
    #[serde(deserialize_with = "words")]
    pub mca: Vec<String>,
    #[serde(deserialize_with = "items")]
    pub debug_env: Vec<String>,
    pub kinds: BTreeMap<String, Kind>,
    pub tests: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a test: an object with `name`, `kind` and `bin`")]
pub struct Entry {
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
    _comment: Option<serde::de::IgnoredAny>,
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
        let mut matrix: Self =
            serde_json::from_str(text).map_err(|cause| Error::json(path, &cause))?;
        let mut kinds: BTreeMap<_, _> =
            serde_json::from_str(BUILT_IN_KINDS).expect("the built-in kinds are valid");
        kinds.append(&mut matrix.kinds);
        matrix.kinds = kinds;
        // Each entry needs a name of its own, or its log would replace another's.
        let (mut uses, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for (number, entry) in (1..).zip(&mut matrix.tests) {
            (entry.kind, entry.bin) = (entry.kind.trim().into(), entry.bin.trim().into());
            let name = [entry.name.trim(), &entry.bin].into_iter().find(|name| !name.is_empty());
            let name = name.map_or_else(|| format!("entry {number}"), String::from);
            let repeats: &mut usize = uses.entry(name.clone()).or_default();
            entry.name = name.clone();
            while !taken.insert(entry.name.clone()) {
                *repeats += 1;
                entry.name = format!("{name}#{}", *repeats + 1);
            }
        }
        Ok(matrix)
    }
}
