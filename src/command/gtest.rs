//! What a GoogleTest program is asked for, by its flags and variables.

use std::ffi::OsString;

use crate::base::env::Env;

/// How many shards there are, and which one this is.
pub const SHARDING: [&str; 2] = ["GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX"];

/// The value of `--gtest_NAME` or else of its variable. A bare switch has `1`.
pub fn flag(name: &str, words: &[OsString], env: &Env) -> Option<String> {
    let value =
        |word: &OsString| match word.to_str()?.strip_prefix("--gtest_")?.strip_prefix(name)? {
            "" => Some("1".into()),
            rest => rest.strip_prefix('=').map(String::from),
        };
    let variable = || env.text(&format!("GTEST_{}", name.to_uppercase()));
    words.iter().rev().find_map(value).or_else(variable).filter(|value| !value.is_empty())
}

pub fn is_on(name: &str, words: &[OsString], env: &Env) -> bool {
    flag(name, words, env).is_some_and(|value| !value.starts_with(['0', 'f', 'F']))
}
