use serde_json::json;

use crate::support::{PROJECT, Sandbox};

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
