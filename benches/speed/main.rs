//! Prints the table of docs/performance.md. Every figure comes from interleaved runs.
//!
//!     cargo bench -- --baseline path/to/test_wrapper.sh [SECTION...]

mod bench;
mod race;
#[allow(dead_code, reason = "shared with the tests, which use all of it")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

mod ctest;
mod gtest;
mod neighbours;
mod overhead;
mod placement;
mod pytest;
mod python_suites;
mod rules;
mod size;
mod suite;
mod tee;
mod torch;
mod vendors;
mod watchers;

use std::fs;

use bench::Bench;
use support::fixtures::EIGHT_GPUS;

type Section = fn(&Bench);
const SECTIONS: [(&str, Section); 14] = [
    ("overhead", overhead::run),
    ("vendors", vendors::run),
    ("rules", rules::run),
    ("watchers", watchers::run),
    ("ctest", ctest::run),
    ("gtest", gtest::run),
    ("placement", placement::run),
    ("tee", tee::run),
    ("suite", suite::run),
    ("size", size::run),
    ("neighbours", neighbours::run),
    ("pytest", pytest::run),
    ("python-suites", python_suites::run),
    ("torch", torch::run),
];

fn main() {
    let mut words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let Some(flag) = words.iter().position(|word| word == "--baseline") else {
        let names = SECTIONS.map(|(name, _)| name).join(" ");
        return eprintln!("usage: cargo bench -- --baseline WRAPPER [{names}]");
    };
    let baseline = words.drain(flag..=flag + 1).next_back().unwrap();
    let baseline = fs::read(&baseline).unwrap_or_else(|cause| panic!("{baseline}: {cause}"));
    println!("| work | rankshim | compared with | ratio |\n|---|---|---|---|");
    for (_, section) in
        SECTIONS.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|w| w == name))
    {
        section(&Bench::on(EIGHT_GPUS, &baseline));
    }
}
