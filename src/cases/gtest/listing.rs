//! The cases that a program would run, from the lists that its ranks wrote.

use std::collections::HashSet;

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

pub struct Listing {
    /// `Suite.Case` of each that this shard is to run.
    pub cases: Vec<String>,
    /// Whether there are any in any shard.
    pub has_cases: bool,
}

impl Listing {
    /// `None` if no rank wrote a list.
    pub fn read(lives: &[Life], command: &Command) -> Option<Self> {
        let runs_disabled = gtest::is_on("also_run_disabled_tests", &command.argv, &command.env);
        let is_disabled = |name: &str| name.starts_with("DISABLED_") || name.contains("/DISABLED_");
        let (shard, shards) = shard(command).unwrap_or((0, 1));
        let (mut listing, mut seen, mut last_text) = (None, HashSet::new(), Vec::new());
        for life in lives {
            // Ranks nearly always have the same list.
            let text = std::fs::read(life.path(GtestLaunch::LIST)).unwrap_or_default();
            let parse = || serde_json::from_str::<Node>(&String::from_utf8_lossy(&text)).ok();
            let Some(file) = (text != last_text).then(parse).flatten() else { continue };
            last_text = text;
            let listing = listing.get_or_insert(Self { cases: Vec::new(), has_cases: false });
            let all = file
                .below
                .iter()
                .flat_map(|suite| suite.below.iter().map(move |case| (suite, case)));
            let runnable = all.filter(|(suite, case)| {
                runs_disabled || !(is_disabled(&suite.name) || is_disabled(&case.name))
            });
            for (number, (suite, case)) in runnable.enumerate() {
                let name = format!("{}.{}", suite.name, case.name);
                listing.has_cases = true;
                if number % shards == shard && seen.insert(name.clone()) {
                    listing.cases.push(name);
                }
            }
        }
        listing
    }
}

/// Which shard this is, and of how many.
pub fn shard(command: &Command) -> Option<(usize, usize)> {
    let [shards, shard] = gtest::SHARDING.map(|name| command.env.number(name));
    shard.zip(shards).filter(|(shard, shards)| shard < shards)
}
