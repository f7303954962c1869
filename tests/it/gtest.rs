//! `--gtest`, on real GoogleTest and both MPIs.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{MPIS, PROJECT, Ran, Sandbox, await_that, finish, run_short, signal};

const KINDS: [(&str, &str); 14] = [
    ("Passes", "passed"),
    ("FailsOnAll", "failed"),
    ("SkipsOnAll", "skipped"),
    ("FailsInOwnWords", "failed"),
    ("FailsOnOne", "failed"),
    ("SkipsOnOne", "skipped"),
    ("SkipsAndFails", "failed"),
    ("Crashes", "crashed"),
    ("ExitsEarly", "failed"),
    ("Aborts", "failed"),
    ("LeavesOthersStuck", "failed"),
    ("Hangs", "timeout"),
    ("Throws", "failed"),
    ("PassesAfterAll", "passed"),
];

struct Suite {
    sandbox: Sandbox,
    launcher: String,
}

impl Suite {
    fn build(mpi: Option<&str>) -> Self {
        let sandbox = Sandbox::new();
        let compiler = mpi.map_or("c++".into(), |mpi| format!("mpicxx.{mpi} -DON_RANKS"));
        sandbox.sh(&format!("{compiler} -o cases {PROJECT}/tests/data/cases.cc -lgtest")).exits(0);
        Self { sandbox, launcher: mpi.map(|mpi| format!("mpirun.{mpi} -n 2")).unwrap_or_default() }
    }

    /// `start` is variables and rankshim's flags.
    fn run(&self, start: &str, arguments: &str) -> Ran {
        self.sandbox.sh("rm -rf logs starts").exits(0);
        let line =
            format!("{start} --log-dir logs --gtest t {} ./cases {arguments}", self.launcher);
        run_short(self.sandbox.shim(&line))
    }

    /// By the name that follows `t/`.
    fn records(&self) -> BTreeMap<String, Value> {
        let report = self.sandbox.run("--report logs --format json").json();
        let named =
            |test: &Value| Some((test["name"].as_str()?.strip_prefix("t/")?.into(), test.clone()));
        report["tests"].as_array().unwrap().iter().filter_map(named).collect()
    }

    fn verdicts(&self) -> String {
        let line =
            |(name, record): (_, Value)| format!("{name} {}", record["verdict"].as_str().unwrap());
        self.records().into_iter().map(line).collect::<Vec<_>>().join(", ")
    }

    fn launches(&self) -> usize {
        self.sandbox.read("starts").len()
    }
}

fn each_kind_gets_its_verdict(mpi: Option<&str>) {
    let mut suite = Suite::build(mpi);
    suite.sandbox.rules("[[rule]]\ntest = 't/*.Hangs'\ntimeout = 2");
    let ran = suite.run("", "--gtest_filter=Kinds.*").exits(1);
    let records = suite.records();
    assert_eq!(records.len(), KINDS.len(), "{ran:#?}");
    for (name, verdict) in KINDS {
        let record = &records[&format!("Kinds.{name}")];
        assert_eq!(record["verdict"], verdict, "{record}\n{}", ran.err);
        assert_eq!(record["log"], "logs/t.log");
    }
    let reason = |name: &str| records[name]["reason"].as_str().unwrap();
    assert!(reason("Kinds.FailsOnAll").ends_with("1 + 1 Which is: 2 3 50% & more"));
    assert!(reason("Kinds.SkipsAndFails").contains("cases.cc:44: Failed wrong sum"));
    assert_eq!(suite.sandbox.record("logs/t")["reason"], "10 of 14 cases failed");
    let log = suite.sandbox.read("logs/t.log");
    assert!(log.contains("Kinds.Passes (") && log.contains("Kinds.PassesAfterAll ("), "{log}");
    if mpi.is_some() {
        for name in ["Kinds.FailsOnOne", "Kinds.Crashes", "Kinds.ExitsEarly"] {
            assert!(reason(name).starts_with("rank 1: "), "{}", reason(name));
            assert_eq!(records[name]["first_failure"]["rank"], 1);
        }
        assert!(log.contains("pause < Kinds_LeavesOthersStuck_Test::TestBody"), "{log}");
    }
    assert_eq!(suite.sandbox.survivors(), []);
}

#[test]
fn each_kind_gets_its_verdict_without_a_launcher() {
    each_kind_gets_its_verdict(None);
}

#[test]
fn each_kind_gets_its_verdict_under_open_mpi() {
    each_kind_gets_its_verdict(Some("openmpi"));
}

#[test]
fn each_kind_gets_its_verdict_under_mpich() {
    each_kind_gets_its_verdict(Some("mpich"));
}

#[test]
fn one_launch_serves_all_cases_and_a_failure_outside_them_fails_the_run() {
    for mpi in MPIS {
        let suite = Suite::build(Some(mpi));
        let some = "--gtest_filter=Shared.*:*Fits/0";
        suite.run("", some).exits(0).says("3 cases: 3 passed, from 1 launch");
        assert_eq!(suite.launches(), 1);
        for (trouble, code, cause, of_shared) in [
            ("set-up", 1, "outside any case, rank 1: ", "error"),
            ("set-up crash", 1, "SIGABRT; that was outside any case", "error"),
            ("tear-down", 1, "no device", "passed"),
            ("exit", 1, "SIGABRT", "passed"),
        ] {
            suite.run(&format!("'TROUBLE={trouble}'"), some).exits(code).says(cause);
            let expected = format!(
                "Few/Sized.Fits/0 passed, Shared.First {of_shared}, Shared.Second {of_shared}"
            );
            assert_eq!(suite.verdicts(), expected, "{trouble}");
        }
        suite.run("", "--gtest_filter=Shared.First --gtest_output=xml:out/t.xml").exits(0);
        for file in ["out/t.xml", "out/t.rank1.xml"] {
            assert!(suite.sandbox.read(file).contains("<testcase name=\"First\""));
        }
    }
}

#[test]
fn the_exit_code_is_that_of_all_cases_together() {
    let suite = Suite::build(None);
    suite.run("", "--gtest_filter=*Skips*All").exits(125);
    suite.run("", "--gtest_filter=*Skips*All:*.Passes").exits(0);
    suite.run("", "--gtest_filter=Misspelt").exits(1).says("does the filter match any?");
    suite.run("TROUBLE=start --retries 3", "").dies_of(Signal::ABORT);
    assert_eq!(suite.launches(), 1);
    suite.run("", "--gtest_filter=Child.*").exits(0);
    assert_eq!(suite.verdicts(), "Child.Dies passed, Child.RunsThisProgram passed");
    suite.run("", "--gtest_filter=Kinds.* --gtest_fail_fast").exits(1);
    assert_eq!(suite.verdicts(), "Kinds.FailsOnAll failed, Kinds.Passes passed");
    suite.run("", "--gtest_filter=Moody.FailsOnce --gtest_repeat=3").exits(1);
    assert_eq!(suite.verdicts(), "Moody.FailsOnce failed");

    suite.sandbox.run("--gtest t true").exits(2).says("no rank ran GoogleTest");
    suite.sandbox.run("PMI_RANK=0 PMI_SIZE=2 --gtest t ./cases").exits(2).says("must precede");
    suite.sandbox.run("--gtest t ./absent").exits(127);
    suite.sandbox.run("--gtest --no-watch-ranks t ./cases").exits(2).says("needs watchers");
    suite.sandbox.run("--gtest t ./cases --gtest_list_tests").exits(0).prints("  Passes");
}

#[test]
fn rules_apply_to_each_case() {
    let mut suite = Suite::build(None);
    suite.sandbox.rules(
        "[[rule]]\ntest = 't/Kinds.Hangs'\nskip = 'known'
         [[rule]]\ntest = ['t/*.Crashes', 't/*OnAll']\nxfail = 'known'
         [[rule]]\ntest = 't'\nretries = 1",
    );
    suite.run("", "--gtest_filter=*Hangs:*.Crashes:*FailsOnAll:Moody.*").exits(0);
    assert_eq!(
        suite.verdicts(),
        "Kinds.Crashes xfailed, Kinds.FailsOnAll xfailed, Kinds.Hangs skipped, \
         Moody.CrashesOnce flaky, Moody.FailsOnce flaky"
    );
    suite.run("", "--gtest_filter=*Hangs").exits(125);

    // A rule for other tests costs no launch for the list.
    suite.sandbox.rules("[[rule]]\ntest = 'other/*'\nskip = 'known'");
    suite.run("", "--gtest_filter=*.Passes").exits(0);
    assert_eq!(suite.launches(), 1);
}

#[test]
fn a_shard_keeps_its_cases_across_a_crash() {
    let suite = Suite::build(None);
    let shard = "'TROUBLE=size 2' GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=0";
    suite.run(shard, "--gtest_filter=Few/*:*Old --gtest_shuffle --gtest_random_seed=7").exits(1);
    assert_eq!(
        suite.verdicts().replace("Few/Sized.Fits/", ""),
        "0 passed, 2 crashed, 4 passed, 6 passed"
    );
    suite.run("GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=1", "--gtest_filter=*.Passes").exits(125);
    suite.run(shard, "--gtest_filter=Misspelt").exits(1);
}

#[test]
fn a_cancellation_keeps_the_verdicts_so_far_and_a_terminal_sees_progress() {
    let suite = Suite::build(None);
    let child =
        suite.sandbox.start("--log-dir logs --gtest t ./cases --gtest_filter=*.Passes:*Hangs");
    await_that("the first record", || suite.sandbox.has("logs") && suite.records().len() == 1);
    signal(&child, Signal::TERM);
    finish(child).dies_of(Signal::TERM);
    assert_eq!(suite.records()["Kinds.Passes"]["verdict"], "passed");
    assert_eq!(suite.sandbox.verdict("logs/t"), "cancelled");

    let quiet = "rankshim --quiet --gtest t ./cases --gtest_filter=*.Passes";
    let ran = suite.sandbox.sh(&format!("script -qec '{quiet}' /dev/null")).exits(0);
    ran.prints("1 case: 1 passed\r\x1b[K").never_shows("RUN");
}

#[test]
fn a_record_keeps_the_messages_of_eight_ranks_and_the_log_has_the_rest() {
    let mut suite = Suite::build(None);
    suite.launcher = "mpirun.mpich -n 10".into();
    suite.run("", "--gtest_filter=*FailsOnAll").exits(1);
    let kept = suite.records()["Kinds.FailsOnAll"]["post_mortem"].to_string();
    assert_eq!(kept.matches("50% & more").count(), 8, "{kept}");
    assert_eq!(suite.sandbox.read("logs/t.log").matches("50% & more").count(), 10);
}

#[test]
fn a_rank_whose_events_are_lost_is_not_taken_to_have_passed() {
    let mut suite = Suite::build(Some("mpich"));
    suite.launcher = "mpirun.mpich -n 1 ./cases --gtest_filter=*FailsOnOne : -n 1".into();
    let ran = suite.run("", "--gtest_filter=*FailsOnOne --gtest_stream_result_to=").exits(2);
    ran.says("rank 1: GoogleTest ran, but its events were not heard");
}

#[test]
fn a_global_set_up_may_skip_every_case() {
    let mut suite = Suite::build(None);
    let run =
        |suite: &Suite| suite.run("'TROUBLE=no device'", "--gtest_filter=Shared.*").exits(125);
    run(&suite).says("no device at all");
    suite.sandbox.rules("[[rule]]\ntest = 't/*.First'\nskip = 'by rule'");
    run(&suite);
    assert_eq!(suite.verdicts(), "Shared.First skipped, Shared.Second skipped");

    let ran = suite.run("'TROUBLE=stale lock' --retries 1", "--gtest_filter=*.Crashes:*.Throws");
    ran.exits(2).says("skipped all cases on a later launch");
    assert_eq!(suite.verdicts(), "Kinds.Crashes error, Kinds.Throws error");
}

#[test]
fn a_program_that_sets_its_own_filter_has_the_cases_after_a_crash_run_one_by_one() {
    let suite = Suite::build(Some("openmpi"));
    suite.run("OWN_FILTER=*.Passes:*.Crashes:*.Throws:*AfterAll:*.Größe", "").exits(1);
    assert_eq!(
        suite.verdicts(),
        "Kinds.Crashes crashed, Kinds.Passes passed, Kinds.PassesAfterAll passed, \
         Kinds.Throws failed, Spelling.Größe passed"
    );
}

#[test]
fn a_failure_counts_even_on_a_launch_that_ignored_its_filter() {
    let mut suite = Suite::build(Some("mpich"));
    suite.sandbox.rules("[[rule]]\ntest = 't/Spelling.*'\nskip = 'by rule'");
    suite.run("OWN_FILTER=*.FailsOnce:Spelling.*", "").exits(1);
    assert_eq!(suite.verdicts(), "Moody.FailsOnce failed, Spelling.Größe skipped");
}
