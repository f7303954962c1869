//! Commands that only list tests, for a tool that is discovering them.

use super::line::Command;

/// Those of GoogleTest, pytest, Catch2 and doctest. doctest's `-lr` is left out: to many a
/// program it is the learning rate.
const FLAGS: [&str; 11] = [
    "--gtest_list_tests",
    "--collect-only",
    "--list-tests",
    "--list-test-names-only",
    "--list-tags",
    "--list-listeners",
    "--list-reporters",
    "--list-test-cases",
    "--list-test-suites",
    "-ltc",
    "-lts",
];

/// doctest's again, with the prefix that keeps them apart from a program's own options.
const PREFIXED: [&str; 6] =
    ["list-test-cases", "list-test-suites", "list-reporters", "ltc", "lts", "lr"];

const OF_BOOST: [&str; 4] =
    ["--list_content", "--list_content=HRF", "--list_content=DOT", "--list_labels"];

impl Command {
    pub fn is_listing(&self) -> bool {
        let mut arguments = self.program_words().iter().skip(1).filter_map(|word| word.to_str());
        // Boost.Test leaves what follows `--` to the tests, and runs them.
        let mut for_boost = arguments.clone().take_while(|word| *word != "--");
        let is_prefixed = |word: &str| {
            let name = word.strip_prefix("--dt-").or(word.strip_prefix("-dt-"));
            name.is_some_and(|name| PREFIXED.contains(&name))
        };
        let lists = arguments.any(|word| FLAGS.contains(&word) || is_prefixed(word))
            || for_boost.any(|word| OF_BOOST.contains(&word));
        // Another part of the job may run tests besides.
        lists && !self.forwarding.has_several_parts()
    }
}
