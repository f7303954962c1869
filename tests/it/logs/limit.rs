//! `--max-log`.

use rustix::process::Signal;

use crate::support::{Sandbox, await_that, finish, signal};

/// Checks that a log of `seq LAST` has whole lines from both ends, and counts the rest rightly.
#[track_caller]
fn assert_keeps_both_ends(log: &str, last: usize) {
    let all: String = (1..=last).map(|number| format!("{number}\n")).collect();
    let (_heading, log) = log.split_once('\n').unwrap();
    let (start, rest) = log.split_once("# rankshim: dropped ").unwrap();
    let (notice, end) = rest.split_once('\n').unwrap();
    let dropped: usize = notice.split(' ').next().unwrap().parse().unwrap();
    assert!(start.ends_with('\n') && all.starts_with(start));
    assert!(!end.is_empty() && all.ends_with(&format!("\n{end}")));
    assert_eq!(start.len() + dropped + end.len(), all.len());
}

#[test]
fn a_log_keeps_its_start_and_its_end_and_never_passes_the_limit() {
    let sandbox = Sandbox::new();
    sandbox.sh("seq 2000000 > numbers").exits(0);
    // `cat` is fast enough for the output to be spliced.
    for (kib, command) in [(1, "seq 2000000"), (100, "seq 2000000"), (3072, "cat numbers")] {
        // The file size limit would fail any write past it.
        let script = format!("ulimit -f {kib}; rankshim --max-log {kib}K t {command} | wc -l");
        sandbox.sh(&script).warns(0).prints_just("2000000");
        assert_keeps_both_ends(&sandbox.read("t.log"), 2_000_000);
    }
    assert!(!sandbox.has("t.rankshim.log"));
}

#[test]
fn a_log_within_the_limit_is_whole() {
    let sandbox = Sandbox::new();
    let heading = "# head -c 1000 /dev/zero\n";
    for limit in ["1025", "0", "1.5 GiB"] {
        sandbox.run(&format!("--max-log '{limit}' t head -c 1000 /dev/zero")).exits(0);
        assert_eq!(sandbox.read("t.log"), heading.to_owned() + &"\0".repeat(1000));
    }
    sandbox.run("RANKSHIM_MAX_LOG=1024 t head -c 1000 /dev/zero").exits(0);
    assert!(sandbox.read("t.log").contains("\0\n# rankshim: dropped "));
}

#[test]
fn the_end_is_on_disk_before_the_test_is_over() {
    let sandbox = Sandbox::new();
    let child = sandbox.start("--quiet --max-log 16K t sh -c 'seq 100000; exec sleep 1000'");
    await_that("the last line", || {
        sandbox.has("t.log") && sandbox.read("t.log").ends_with("\n100000\n")
    });
    signal(&child, Signal::KILL);
    finish(child);
    assert_keeps_both_ends(&sandbox.read("t.log"), 100_000);
}
