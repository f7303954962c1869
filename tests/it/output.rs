use std::io::Read;

use rustix::process::Signal;

use crate::support::{Sandbox, await_that, finish, signal};

const BOTH: &str = "sh -c 'for n in 1 2 3; do echo out $n; echo err $n >&2; done'";

#[test]
fn streams_stay_apart_or_keep_their_exact_order() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(&format!("--no-banner t {BOTH}"));
    assert_eq!((&*ran.out, &*ran.err), ("out 1\nout 2\nout 3\n", "err 1\nerr 2\nerr 3\n"));
    let ordered = "out 1\nerr 1\nout 2\nerr 2\nout 3\nerr 3";
    sandbox.sh(&format!("rankshim --no-banner t {BOTH} 2>&1")).prints_just(ordered);
    assert_eq!(sandbox.read("t.log"), format!("# {BOTH}\n{ordered}\n"));
}

#[test]
fn heavy_output_arrives_byte_for_byte_wherever_it_goes() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\ntest = 'watched'\nfail_on_output = 'needle in [a-z]+stack'");
    sandbox.sh("head -c 20M /dev/urandom > data").exits(0);
    for name in ["t", "watched", "--retries 1 t"] {
        for redirection in ["> out", ">> out", "| cat > out", "| (sleep 0.3; cat) > out"] {
            let log = name.rsplit(' ').next().unwrap();
            let script = format!(
                "rm -f out; rankshim {name} cat data {redirection}; cmp data out && tail -n +2 {log}.log | cmp data"
            );
            sandbox.sh(&script).exits(0).warns(0);
        }
    }
    sandbox
        .sh("echo needle in haystack > needle; rankshim watched cat data needle data > out")
        .exits(1);
}

#[test]
fn quiet_shows_the_output_only_on_failure() {
    let sandbox = Sandbox::new();
    sandbox.run("--quiet t echo hello").exits(0).prints_just("");
    assert_eq!(sandbox.read("t.log"), "# echo hello\nhello\n");
    sandbox.run("--quiet t sh -c 'echo hello; false'").exits(1).prints_just("hello");
    sandbox
        .run("--quiet --log-dir /proc/none t sh -c 'echo hello; false'")
        .exits(1)
        .prints_just("hello");
}

#[test]
fn a_closed_reader_stops_only_the_tee() {
    let sandbox = Sandbox::new();
    sandbox.sh("set -o pipefail; rankshim t seq 500000 | head -1").exits(0).warns(0);
    assert!(sandbox.read("t.log").ends_with("\n500000\n"));
}

#[test]
fn a_stalled_reader_holds_up_neither_the_test_nor_the_deadline() {
    let sandbox = Sandbox::new();
    let mut unread = sandbox.start("t seq 500000");
    await_that("the verdict", || {
        sandbox.has("t.log") && sandbox.read("t.rankshim.json").contains("passed")
    });
    let mut output = String::new();
    unread.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert_eq!(output.lines().count(), 500_000);
    finish(unread).exits(0);

    let mut unread =
        sandbox.start("--timeout 0.5 t sh -c 'seq 500000 | tee /dev/stderr; sleep 1000'");
    assert_eq!(unread.wait().unwrap().code(), Some(124));
    let mut unread = sandbox.start("--timeout 3 t seq 500000");
    unread.wait().unwrap();
    finish(unread).exits(0).says("the output is cut short");
}

const MIB: u64 = 1 << 20;

fn log_length(sandbox: &Sandbox) -> u64 {
    sandbox.path("t.log").metadata().map_or(0, |log| log.len())
}

/// Waits until a test that floods an unread stdout has filled the backlog.
fn await_full_backlog(sandbox: &Sandbox) {
    await_that("a full backlog", || log_length(sandbox) >= 64 * MIB);
    // Time enough to run far past the limit, were there none.
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(log_length(sandbox) < 68 * MIB);
}

#[test]
fn past_the_backlogs_limit_the_test_waits_and_nothing_is_lost() {
    let sandbox = Sandbox::new();
    let script = "rankshim t seq 15000000 | { until [ -e go ]; do sleep 0.05; done; cksum; }";
    let child = sandbox.command("sh").args(["-c", script]).spawn().unwrap();
    await_full_backlog(&sandbox);
    assert_eq!(sandbox.verdict("t"), "running");
    sandbox.write("go", "");
    finish(child).warns(0).prints_just(sandbox.sh("seq 15000000 | cksum").out.trim_end());
    assert_eq!(sandbox.verdict("t"), "passed");
}

#[test]
fn a_full_backlog_holds_up_neither_the_other_stream_nor_the_ending() {
    for (ending, verdict, words) in
        [(Signal::VTALARM, "timeout", "still alive"), (Signal::TERM, "cancelled", "SIGTERM")]
    {
        let sandbox = Sandbox::new();
        sandbox.script("flood", "(until [ -e go ]; do sleep 0.05; done; echo aside >&2) & yes");
        let stderr = std::fs::File::create(sandbox.path("err")).unwrap();
        let mut unread = sandbox.shim("t ./flood").stderr(stderr).spawn().unwrap();
        await_full_backlog(&sandbox);
        sandbox.write("go", "");
        await_that("the other stream", || sandbox.read("err").contains("aside"));
        signal(&unread, ending);
        await_that("the end", || unread.try_wait().unwrap().is_some());
        assert_eq!(sandbox.verdict("t"), verdict);
        assert!(sandbox.read("err").contains(words));
        assert_eq!(sandbox.survivors(), []);
    }
}

#[test]
fn with_no_room_for_a_backlog_the_test_waits_and_nothing_is_lost() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("ulimit -f 1000; rankshim t seq 2000000 | { sleep 1; cksum; }")
        .never_shows("the output is cut short")
        .prints_just(sandbox.sh("seq 2000000 | cksum").out.trim_end());
}

#[test]
fn held_output_keeps_its_start_and_its_end_and_says_what_it_dropped() {
    let sandbox = Sandbox::new();
    sandbox.script("flood", "echo first; head -c 300M /dev/zero; echo last; false");
    let ran = sandbox.sh("rankshim --quiet t ./flood > out; tr -d '\\0' < out");
    let kept = sandbox.path("out").metadata().unwrap().len() - ran.out.len() as u64;
    assert!((240 * MIB..=256 * MIB).contains(&kept), "{kept}");
    let dropped = 300 * MIB - kept;
    ran.prints_just(&format!("first\n\n[rankshim: {dropped} bytes dropped here]\nlast"))
        .says(&format!("{dropped} bytes of its middle"));
}
