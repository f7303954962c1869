mod nightly;

use serde_json::json;

use crate::support::{PROJECT, Sandbox};

const FORMATS: [&str; 5] = ["text", "json", "junit", "markdown", "trace"];

fn with_stored_records() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("cp -r {PROJECT}/tests/data/records-v1 logs")).exits(0);
    sandbox
}

#[test]
fn stored_records_read_in_each_format() {
    let sandbox = with_stored_records();
    for format in ["text", "markdown", "junit"] {
        insta::assert_snapshot!(
            format,
            sandbox.run(&format!("--report logs --format {format}")).exits(1).out
        );
    }
    let report = sandbox.run("--report logs --format json").json();
    assert_eq!(
        report["counts"],
        json!({ "passed": 2, "flaky": 1, "skipped": 2, "failed": 1, "running": 1 })
    );
}

#[test]
fn the_trace_has_a_row_for_each_gpu_and_another_where_tests_overlap() {
    let trace = with_stored_records().run("--report logs --format trace").json();
    let events = trace["traceEvents"].as_array().unwrap();
    let rows: Vec<_> = events.iter().filter(|event| event["name"] == "thread_name").collect();
    let names: Vec<_> = rows.iter().map(|row| row["args"]["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["GPU 0", "GPU 1", "GPU 1 (2)", "GPU 2", "GPU 3", "no GPU"]);
    let slices = events.iter().filter(|event| event["ph"] == "X" && event["tid"] == rows[0]["tid"]);
    let slices: Vec<_> =
        slices.map(|slice| json!([slice["name"], slice["ts"], slice["dur"]])).collect();
    assert_eq!(slices, [json!(["put", 0, 4_000_000]), json!(["ring", 5_000_000, 2_000_000])]);
}

#[test]
fn an_earlier_night_does_not_pass_for_this_one() {
    let sandbox = with_stored_records();
    sandbox.sh("sed -i s/2027-/2020-/ logs/*.json").exits(0);
    sandbox.run("--report logs --since 12h").exits(1).prints("nothing ran");
    sandbox.run("--log-dir logs --run-skipped --backend ro get_a true").exits(0);
    sandbox
        .run("--report logs --since 12h")
        .exits(0)
        .prints("left out 7 older records")
        .prints("passed under --run-skipped");
    sandbox.write("names", "get_a\nput\n");
    sandbox.run("--report logs --since 12h --tests names").exits(1).prints("1 passed, 1 missing");
}

#[test]
fn skips_alone_and_damaged_records_are_failures() {
    let sandbox = Sandbox::new();
    sandbox.run("--log-dir logs --gpus 1 wide true").exits(125);
    sandbox.run("--report logs").exits(1).prints("1 skipped, nothing ran");
    sandbox.run("--log-dir logs good true").exits(0);
    sandbox.run("--report logs").exits(0);
    sandbox.write("logs/cut.rankshim.json", "{\"version\": 1, \"na");
    sandbox.write(
        "logs/later.rankshim.json",
        r#"{"version": 2, "name": "later", "verdict": "passed"}"#,
    );
    sandbox
        .run("--report logs")
        .exits(1)
        .prints("1 passed, 1 skipped, 2 damaged")
        .prints("logs/cut.rankshim.json:1");
    sandbox.run("--report absent").exits(2).says("cannot read the folder absent");
}

#[test]
fn names_and_output_stay_text() {
    let sandbox = Sandbox::new();
    let name = "<b>|*x*[a](b)&\"\u{1b}";
    sandbox.run(&format!("--log-dir logs '{name}' sh -c 'printf \"]]><a>\\0\\033\\377\\357\\277\\277\\n\\140\\140\\140\\n\"; false'")).exits(1);
    let markdown = sandbox.run("--report logs --format markdown");
    markdown
        .prints(r#"| &lt;b&gt;\|\*x\*\[a\]\(b)&amp;""#)
        .prints("\n````text\n")
        .prints("\n```\n````\n");
    sandbox.sh("rankshim --report logs --format junit > junit.xml");
    let read = "import junitparser as j\nfor suite in j.JUnitXml.fromfile('junit.xml'):\n for case in suite: print(case.name, case.result[0].text)";
    let parsed = sandbox.sh(&format!("{PROJECT}/.venv/bin/python -c \"{read}\"")).exits(0);
    parsed.prints("<b>|*x*[a](b)&\"\u{fffd} ").prints("]]><a>\u{fffd}");
}

fn titles(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let report = sandbox.run(&format!("--report {folder} --format json")).json();
    let tests = report["tests"].as_array().unwrap().iter();
    tests.map(|test| test["title"].as_str().unwrap().into()).collect()
}

#[test]
fn records_are_found_at_any_depth_and_a_name_in_two_folders_is_two_tests() {
    let sandbox = Sandbox::new();
    sandbox.sh("unset LOG_DIR; mkdir -p build/a/b; cd build/a/b; rankshim t false; cd ../..; rankshim t true; rankshim u true").exits(0);
    sandbox.run("--report build").exits(1).prints("see build/a/b/rankshim-logs/t.log");
    assert_eq!(
        titles(&sandbox, "build"),
        ["t (in a/b/rankshim-logs)", "t (in rankshim-logs)", "u"]
    );
}

#[test]
fn tests_that_imply_one_name_get_titles_that_differ() {
    let sandbox = Sandbox::new();
    let long = "x".repeat(90);
    for line in ["env A=1 true", "env A=2 true", "--backend a -- id", "--backend b -- id"] {
        sandbox.run(&format!("{}{line}", if line.starts_with('-') { "" } else { "-- " })).exits(0);
    }
    for seed in 1..=2 {
        sandbox.run(&format!("-- true {long} --seed {seed} --gtest_filter=S.C")).exits(0);
    }
    let expected = [
        "S.C (... --seed 1 ...)",
        "S.C (... --seed 2 ...)",
        "id (on a)",
        "id (on b)",
        "true (env A=1 true)",
        "true (env A=2 true)",
    ];
    assert_eq!(titles(&sandbox, "."), expected);
    sandbox.run("--report . --format junit").prints(r#"<testcase name="true (env A=2 true)""#);
}

#[test]
fn a_listed_command_is_missed_though_another_implies_its_name() {
    let sandbox = Sandbox::new();
    let test =
        |value| json!({ "name": value, "command": ["rankshim", "--", "env", value, "true"] });
    sandbox.write("list", json!({ "tests": [test("A=1"), test("A=2")] }).to_string());
    sandbox.run("-- env A=1 true").exits(0);
    sandbox.run("--report . --tests list").exits(1).prints("missing  true (env A=2 true)");
    sandbox.run("-- env A=2 true").exits(0);
    sandbox.run("--report . --tests list").exits(0);
}

#[test]
fn no_link_is_followed_and_no_fifo_is_waited_for() {
    let sandbox = Sandbox::new();
    sandbox.run("--log-dir private SECRET false").exits(1);
    sandbox.write("private/text", "SECRET");
    sandbox.sh("for t in linked piped; do rankshim --log-dir logs $t false; done; cd logs; rm *.log; ln -s ../private/text linked.log; ln -s ../private/*.json r.rankshim.json; ln -s ../private sub; ln -s . loop; mkfifo piped.log f.rankshim.json").exits(0);
    for format in FORMATS {
        sandbox.run(&format!("--report logs --format {format}")).exits(1).never_shows("SECRET");
    }
    sandbox.run("--report logs").prints("4 tests: 2 failed, 2 damaged").prints("it is a link");
    sandbox.run("--report logs/sub").prints("SECRET");
}

#[test]
fn colour_codes_are_dropped_from_logs_and_reasons() {
    let sandbox = with_stored_records();
    sandbox
        .sh(r"sed -i 's/exit code 3/\\u001b[1;31mred\\u001b[0m reason/' logs/amo.*.json")
        .exits(0);
    // Wherever the part that is shown begins, some length puts a code across that point.
    for length in 0..12 {
        let log = "\u{1b}[1;31mab\u{1b}[0m".repeat(3000) + &"c".repeat(length);
        sandbox.write("logs/amo.log", log);
        for format in ["junit", "markdown"] {
            let report = sandbox.run(&format!("--report logs --format {format}"));
            report.prints("ababab").never_shows("mab").never_shows("\u{fffd}");
        }
    }
    for format in ["text", "json", "junit", "markdown"] {
        sandbox.run(&format!("--report logs --format {format}")).prints("red reason");
    }
}

#[test]
fn no_value_in_a_record_aborts_a_report() {
    let sandbox = with_stored_records();
    let values = [
        json!(1e12),
        json!(1e19),
        json!(1e308),
        json!(-1),
        json!(u32::MAX),
        json!(u64::MAX),
        json!([u64::MAX, 0, 0]),
        json!(null),
        json!(""),
        json!("\0/../\u{1b}[é"),
        json!("9999-12-31T23:59:59.999999Z"),
        json!("1970-01-01T00:00:00Z"),
        json!({ "last": { "file": "../x.log", "seal": null }, "failed": null }),
    ];
    sandbox.run("--log-dir old --name false -- true").exits(0);
    sandbox.run("--log-dir logs -- false").exits(1);
    let record = sandbox.record("logs/false");
    let mut count = 8;
    for key in record.as_object().unwrap().keys() {
        for value in &values {
            let mut changed = record.clone();
            changed[key] = value.clone();
            sandbox.write(&format!("logs/{count}/r.rankshim.json"), changed.to_string());
            count += 1;
        }
    }
    for format in FORMATS {
        sandbox.run(&format!("--report logs --format {format}")).exits(1);
        sandbox.run(&format!("--report logs --baseline old --format {format}")).exits(1);
        sandbox.run(&format!("--report old --baseline logs --format {format}")).exits(0);
    }
    sandbox.run("--report logs").prints(&format!("{count} tests:"));
}
