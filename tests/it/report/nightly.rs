//! What a nightly run asks of a report: changes since a baseline, causes, and flaky tests.

use serde_json::{Value, json};

use super::FORMATS;
use crate::support::{PROJECT, Sandbox};

/// Writes a record into `path`, which begins with `old/` or `new/`. `fields` replace the usual ones.
fn record(sandbox: &Sandbox, path: &str, verdict: &str, fields: Value) {
    let day = if path.starts_with("old/") { 2 } else { 3 };
    let mut record = json!({
        "version": 1, "name": path.rsplit('/').next(), "verdict": verdict, "attempts": 1,
        "started": format!("2027-01-0{day}T03:00:00Z"), "duration_s": 0.0,
    });
    for (key, value) in fields.as_object().into_iter().flatten() {
        record[key] = value.clone();
    }
    sandbox.write(&format!("{path}.rankshim.json"), record.to_string());
}

fn both_nights(sandbox: &Sandbox, name: &str, before: &str, now: &str) {
    record(sandbox, &format!("old/{name}"), before, json!({}));
    record(sandbox, &format!("new/{name}"), now, json!({}));
}

/// The lists that are not empty.
fn changes_under(sandbox: &Sandbox, flags: &str) -> Value {
    let report = sandbox.run(&format!("{flags} --format json")).json();
    let mut lists = report["changes"].as_object().unwrap().clone();
    lists.retain(|_, list| *list != json!([]));
    lists.into()
}

fn changes(sandbox: &Sandbox) -> Value {
    changes_under(sandbox, "--report new --baseline old")
}

#[test]
fn a_report_leads_with_what_changed() {
    let sandbox = Sandbox::new();
    let crash = |rank, host| {
        json!({
            "reason": format!("rank {rank} on {host} was killed by SIGSEGV; the launcher then ended rank 9"),
            "first_failure": { "rank": rank, "host": host }, "log": "",
        })
    };
    for name in ["broke", "burst", "lost", "gone", "same"] {
        record(&sandbox, &format!("old/{name}"), "passed", json!({}));
    }
    record(&sandbox, "old/slow", "passed", json!({ "duration_s": 1.5 }));
    record(&sandbox, "old/mended", "timeout", json!({}));
    record(&sandbox, "new/broke", "crashed", crash(0, "node1"));
    record(&sandbox, "new/burst", "crashed", crash(3, "node2"));
    record(&sandbox, "new/lost", "skipped", json!({ "reason": "needs 9 GPUs", "attempts": 0 }));
    record(&sandbox, "new/added", "failed", json!({ "reason": "exit code 3" }));
    record(&sandbox, "new/slow", "passed", json!({ "duration_s": 4 }));
    record(&sandbox, "new/mended", "passed", json!({}));
    record(&sandbox, "new/same", "passed", json!({}));
    for format in ["text", "markdown"] {
        let report = sandbox.run(&format!("--report new --baseline old --format {format}"));
        insta::assert_snapshot!(format, report.exits(1).out);
    }
    assert_eq!(
        changes(&sandbox),
        json!({
            "gone": ["gone"], "newly_skipped": ["lost"], "newly_failing": ["broke", "burst"],
            "slower": ["slow"], "newly_passing": ["mended"], "new": ["added"],
        })
    );
    sandbox.run("--report new --baseline old --format junit").prints("1 gone, 1 newly skipped");
}

#[test]
fn each_pair_of_verdicts_is_one_change_or_none() {
    let sandbox = Sandbox::new();
    for (before, now, change) in [
        ("passed", "flaky", None),
        ("passed", "xfailed", Some("newly_skipped")),
        ("passed", "running", Some("newly_failing")),
        ("passed", "cancelled", Some("newly_failing")),
        ("failed", "skipped", Some("newly_skipped")),
        ("failed", "timeout", None),
        ("failed", "cancelled", None),
        ("failed", "flaky", Some("newly_passing")),
        ("skipped", "passed", Some("newly_passing")),
        ("skipped", "error", Some("newly_failing")),
        ("skipped", "xfailed", None),
        ("xfailed", "skipped", Some("newly_skipped")),
        ("xfailed", "xpassed", Some("newly_failing")),
        ("cancelled", "failed", Some("newly_failing")),
        ("cancelled", "running", None),
        ("running", "passed", Some("newly_passing")),
    ] {
        both_nights(&sandbox, "t", before, now);
        let expected = change.map_or(json!({}), |change| json!({ change: ["t"] }));
        assert_eq!(changes(&sandbox), expected, "{before}, then {now}");
    }
}

#[test]
fn slower_takes_both_a_ratio_and_a_difference() {
    let sandbox = Sandbox::new();
    for (name, before, now, verdict) in [
        ("noise", 0.01, 0.9, "passed"),
        ("drift", 100.0, 190.0, "passed"),
        ("retried", 5.0, 10.0, "flaky"),
        ("doubled", 1.0, 2.0, "passed"),
    ] {
        record(&sandbox, &format!("old/{name}"), "passed", json!({ "duration_s": before }));
        record(&sandbox, &format!("new/{name}"), verdict, json!({ "duration_s": now }));
    }
    assert_eq!(changes(&sandbox), json!({ "slower": ["doubled"] }));
}

#[test]
fn a_test_is_known_again_in_a_tree_with_another_path() {
    let sandbox = Sandbox::new();
    // The same commands in another order, so that another of them gets the plain file name.
    let night = |tree: &str, order: &str, broken: &str| {
        let script = format!(
            "mkdir -p {tree}/build; cd {tree}; echo 'test $K != {broken}' > check; cd build; unset LOG_DIR
             for k in {order}; do rankshim -- env K=$k sh $(dirname $PWD)/check; done
             rankshim -- true $PWD/a/input; rankshim -- true $PWD/b/input
             rankshim -- env SEED={broken} true"
        );
        sandbox.sh(&script).exits(0);
    };
    night("old", "1 2 3", "0");
    night("deeper/new", "4 2 1", "2");
    let found = changes_under(&sandbox, "--report deeper/new --baseline old");
    assert_eq!(found.as_object().unwrap().len(), 3, "{found}");
    for (change, word) in [("newly_failing", "K=2"), ("gone", "K=3"), ("new", "K=4")] {
        let titles = found[change].as_array().unwrap();
        assert!(titles.len() == 1 && titles[0].as_str().unwrap().contains(word), "{found}");
    }
}

#[test]
fn folders_named_after_hosts_are_compared_but_namesakes_are_not_mixed_up() {
    let sandbox = Sandbox::new();
    for (path, verdict) in [
        ("old/node1/t", "passed"),
        ("old/node2/t", "failed"),
        ("new/node3/t", "failed"),
        ("new/node4/t", "passed"),
        ("old/node1/u", "passed"),
        ("new/node3/u", "failed"),
        ("old/lib/v", "passed"),
        ("new/app/v", "passed"),
    ] {
        record(&sandbox, path, verdict, json!({}));
    }
    both_nights(&sandbox, "lib/w", "passed", "passed");
    record(&sandbox, "old/ipc/x", "passed", json!({ "backend": "ipc" }));
    record(&sandbox, "new/gda/x", "passed", json!({ "backend": "gda" }));
    assert_eq!(
        changes(&sandbox),
        json!({ "newly_failing": ["u"], "gone": ["v", "x"], "new": ["v", "x"] })
    );
}

#[test]
fn ranks_and_cases_are_compared_one_by_one() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("c++ -o cases {PROJECT}/tests/data/cases.cc -lgtest")).exits(0);
    for (night, trouble, filter, failing_rank) in
        [("old", "", "Shared.*:*.Passes", 9), ("new", "set-up", "Shared.First:*Fits/0", 1)]
    {
        let logs = format!("--log-dir {night}");
        sandbox.run(&format!("TROUBLE={trouble} {logs} --gtest g ./cases --gtest_filter={filter}"));
        for rank in 0..2 {
            sandbox
                .run(&format!("PMI_RANK={rank} PMI_SIZE=2 {logs} r test {rank} != {failing_rank}"));
        }
    }
    let mut found = changes(&sandbox);
    found.as_object_mut().unwrap().remove("slower");
    assert_eq!(
        found,
        json!({
            "gone": ["g/Kinds.Passes", "g/Shared.Second"], "new": ["g/Few/Sized.Fits/0"],
            "newly_failing": ["g", "g/Shared.First", "r (rank 1)"],
        })
    );
}

#[test]
fn damaged_missing_and_overlapping_records_are_of_the_same_test() {
    let sandbox = Sandbox::new();
    for night in ["old", "new"] {
        for name in ["a.py::cut/now", "a.py::cut/before"] {
            sandbox.run(&format!("--log-dir {night} {name} true")).exits(0);
        }
    }
    sandbox.sh("truncate -s 9 new/*now*.json old/*before*.json").exits(0);
    both_nights(&sandbox, "twice", "passed", "passed");
    record(&sandbox, "old/twice~2", "passed", json!({ "name": "twice" }));
    record(&sandbox, "old/listed", "passed", json!({}));
    sandbox.write("list", "listed\nnever\n");
    let found = changes_under(&sandbox, "--report new --baseline old --tests list");
    assert!(found["newly_failing"][0].as_str().unwrap().starts_with("a.py__cut_now"), "{found}");
    assert_eq!(found["newly_passing"], json!(["a.py::cut/before"]));
    assert_eq!((&found["gone"], &found["new"]), (&json!(["listed"]), &Value::Null));
}

#[test]
fn a_record_left_over_from_the_baseline_does_not_hide_that_its_test_stopped() {
    let sandbox = Sandbox::new();
    record(&sandbox, "old/stopped", "passed", json!({}));
    record(&sandbox, "old/runs", "passed", json!({}));
    record(&sandbox, "old/removed", "passed", json!({ "started": "2020-01-01T00:00:00Z" }));
    sandbox.sh("sed -i s/2027-/2021-/ old/*; cp -r old new").exits(0);
    sandbox.run("--report new --baseline old").exits(0).prints("no change, and no test has run");
    sandbox.run("--log-dir new runs true").exits(0);
    assert_eq!(changes(&sandbox)["not_rerun"], json!(["removed", "stopped"]));
    let recent = changes_under(&sandbox, "--report new --baseline old --since 12h");
    assert_eq!(recent["gone"], json!(["stopped"]));
}

#[test]
fn no_baseline_changes_the_exit_code() {
    let sandbox = Sandbox::new();
    record(&sandbox, "new/t", "passed", json!({}));
    for format in FORMATS {
        let report = sandbox.run(&format!("--report new --baseline old --format {format}"));
        report.exits(0).says("no baseline to compare with: cannot read the folder old");
    }
    sandbox.run("--report new --baseline old").prints("The baseline cannot be read");
    assert_eq!(
        sandbox.run("--report new --baseline old --format json").json()["changes"],
        json!(null)
    );
    sandbox.sh("mkdir old").exits(0);
    sandbox.run("--report new --baseline old").exits(0).prints("which has no records: 1 new");
    record(&sandbox, "old/gone", "failed", json!({}));
    sandbox.write("old/cut.rankshim.json", "{");
    sandbox.run("--report new --baseline old").exits(0).prints("2 gone");

    // Either folder may lie inside the other.
    let expected = json!({ "gone": ["cut", "gone"], "new": ["t"] });
    assert_eq!(changes_under(&sandbox, "--report . --baseline old"), expected);
    assert_eq!(changes_under(&sandbox, "--report new --baseline ."), expected);
    assert_eq!(changes_under(&sandbox, "--report new --baseline new/"), json!({}));
}

#[test]
fn failures_of_one_cause_are_grouped_and_do_not_bury_another() {
    let sandbox = Sandbox::new();
    for number in 0..300 {
        let reason = format!("rank {number}: halo.cc:5: no device");
        record(
            &sandbox,
            &format!("new/common{number}"),
            "failed",
            json!({ "reason": reason, "log": "" }),
        );
        sandbox.write(&format!("new/common{number}.log"), "as ever");
    }
    record(
        &sandbox,
        "new/rare",
        "failed",
        json!({ "reason": "rank 0: halo.cc:6: no sum", "log": "" }),
    );
    sandbox.write("new/rare.log", "once only");
    for format in ["text", "markdown"] {
        let report = sandbox.run(&format!("--report new --format {format}")).exits(1);
        assert_eq!(report.out.matches("no device").count(), 1, "{}", report.out);
        report.prints("300 tests").prints("and 280 more").prints("no sum");
    }
    sandbox.run("--report new --format markdown").prints("once only");
    let causes = &sandbox.run("--report new --format json").json()["causes"];
    assert_eq!(causes[0]["tests"].as_array().unwrap().len(), 300);
    assert_eq!(
        causes[1],
        json!({ "verdict": "failed", "cause": "halo.cc:6: no sum", "tests": ["rare"] })
    );
}

#[test]
fn crashes_of_different_ranks_are_one_cause() {
    let sandbox = Sandbox::new();
    for (rank, signal) in [(0, "SEGV"), (1, "SEGV"), (2, "ABRT")] {
        let script = format!("test $OMPI_COMM_WORLD_RANK != {rank} || kill -{signal} $$");
        sandbox.run(&format!("t{rank} mpirun.openmpi -n 3 sh -c '{script}'"));
    }
    assert_eq!(
        sandbox.run("--report . --format json").json()["causes"],
        json!([
            { "verdict": "crashed", "cause": "a rank was killed by SIGSEGV", "tests": ["t0", "t1"] },
            { "verdict": "crashed", "cause": "a rank was killed by SIGABRT", "tests": ["t2"] },
        ])
    );
}

#[test]
fn junit_shows_what_a_flaky_test_printed_when_it_failed() {
    let sandbox = Sandbox::new();
    sandbox.script("shaky", "test -e tried || { touch tried; echo lost a packet; exit 1; }");
    sandbox.run("--retries 1 shaky ./shaky").exits(0);
    let report = sandbox.run("--report . --format junit").exits(0).prints(r#"failures="0""#);
    report
        .prints(r#"<flakyFailure message="passed on attempt 2" type="flaky">"#)
        .prints("<stackTrace>passed on attempt 2\n\n# ./shaky\nlost a packet\n</stackTrace>");
}
