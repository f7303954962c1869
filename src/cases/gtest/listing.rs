//! The cases that a program would run, from the lists that its ranks wrote.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::Deserialize;

use crate::command::{Command, gtest};
use crate::roster::{GtestLaunch, Life};

/// The whole file, a suite or a case.
#[derive(Deserialize)]
struct Node {
    name: String,
    #[serde(default, alias = "testsuites", alias = "testsuite")]
    below: Vec<Node>,
}

#[derive(Default)]
pub struct Listing {
    /// `Suite.Case` of each that this shard is to run.
    pub cases: Vec<String>,
    /// The place of each among the cases of all shards.
    numbers: HashMap<String, usize>,
    /// How many there are in all shards.
    pub total: usize,
}

impl Listing {
    /// `None` if no rank wrote a list.
    pub fn read(lives: &[Life], command: &Command) -> Option<Self> {
        let runs_disabled = gtest::is_on("also_run_disabled_tests", &command.argv, &command.env);
        let is_disabled = |name: &str| name.starts_with("DISABLED_") || name.contains("/DISABLED_");
        let (shard, shards) = shard(command).unwrap_or((0, 1));
        let (mut listing, mut last_text) = (None::<Self>, Vec::new());
        for life in lives {
            // Ranks nearly always have the same list.
            let text = std::fs::read(life.path(GtestLaunch::LIST)).unwrap_or_default();
            let parse = || serde_json::from_str::<Node>(&String::from_utf8_lossy(&text)).ok();
            let Some(file) = (text != last_text).then(parse).flatten() else { continue };
            last_text = text;
            let listing = listing.get_or_insert_default();
            let all = file
                .below
                .iter()
                .flat_map(|suite| suite.below.iter().map(move |case| (suite, case)));
            let runnable = all.filter(|(suite, case)| {
                runs_disabled || !(is_disabled(&suite.name) || is_disabled(&case.name))
            });
            for (number, (suite, case)) in runnable.enumerate() {
                let name = as_written(format!("{}.{}", suite.name, case.name));
                listing.total = listing.total.max(number + 1);
                if number % shards == shard
                    && let Entry::Vacant(new) = listing.numbers.entry(name)
                {
                    listing.cases.push(new.key().clone());
                    new.insert(number);
                }
            }
        }
        listing
    }

    /// The values of the sharding variables under which the program runs this case alone.
    pub fn shard_of_one(&self, case: &str) -> Option<String> {
        self.numbers.get(case).map(|number| format!("{} {number}", self.total))
    }
}

/// Where `char` is signed, GoogleTest escapes each byte of a UTF-8 name as if it were a character.
fn as_written(name: String) -> String {
    let bytes: Option<Vec<u8>> = name.chars().map(|each| each.try_into().ok()).collect();
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or(name)
}

/// Which shard this is, and of how many.
pub fn shard(command: &Command) -> Option<(usize, usize)> {
    let [shards, shard] = gtest::SHARDING.map(|name| command.env.number(name));
    shard.zip(shards).filter(|(shard, shards)| shard < shards)
}
