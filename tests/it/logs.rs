mod limit;
mod ownership;
mod records;

use crate::support::{Sandbox, release};

#[test]
fn the_log_folder_comes_from_the_most_specific_setting() {
    let sandbox = Sandbox::new();
    sandbox.run("LOG_DIR=c t true");
    sandbox.run("LOG_DIR=x ROCSHMEM_TEST_LOG_DIR=b t true");
    sandbox.run("LOG_DIR=x ROCSHMEM_TEST_LOG_DIR=x RANKSHIM_LOG_DIR=a/deep t true");
    assert!(
        ["a/deep/t.log", "b/t.log", "c/t.log"].iter().all(|log| sandbox.has(log))
            && !sandbox.has("x")
    );
}

#[test]
fn the_default_folder_is_hidden_from_git_if_we_created_it() {
    let sandbox = Sandbox::new();
    sandbox.run("LOG_DIR= t true").exits(0);
    assert!(sandbox.has("rankshim-logs/t.log") && !sandbox.has("t.log"));
    sandbox.sh("git init -q && git status --short -uall").exits(0).never_shows("rankshim-logs");
    sandbox.sh("rm rankshim-logs/.gitignore; LOG_DIR= rankshim t true").exits(0);
    sandbox.run("--log-dir chosen t true").exits(0);
    sandbox.run("LOG_DIR= put_n1_w1_z1 true").exits(0);
    assert!(sandbox.has("put_n1_w1_z1.log"));
    sandbox.sh("find . -name .gitignore").prints_just("");
}

#[test]
fn any_name_gets_its_own_log_inside_the_folder() {
    let sandbox = Sandbox::new();
    let long = "é".repeat(150);
    let names =
        ["a/b", "a_b", "../up", "..", "a", "a.failed", "a.rank0", &long, &format!("{long}x")];
    for name in names {
        sandbox.run(&format!("--log-dir logs {name} echo {name}")).exits(0).warns(0);
    }
    let report = sandbox.run("--report logs --format json").exits(0).json();
    assert_eq!(report["counts"]["passed"], names.len());
    for record in report["tests"].as_array().unwrap() {
        assert!(
            sandbox
                .read(record["log"].as_str().unwrap())
                .ends_with(&format!("\n{}\n", record["name"].as_str().unwrap()))
        );
    }
}

#[test]
fn the_record_says_running_until_the_run_ends() {
    let sandbox = Sandbox::new();
    sandbox.run("t true").exits(0);
    let holder = sandbox.hold("t");
    assert_eq!(sandbox.verdict("t"), "running");
    release(holder);
    let record = sandbox.record("t");
    let keys: Vec<_> = record.as_object().unwrap().keys().map(String::as_str).collect();
    let expected = "attempts backend command duration_s exit_code first_failure folder gpus host log name own_logs ranks reason replaces_until signal started verdict version";
    assert_eq!(keys.join(" "), expected);
    let place = format!("{}\n{}", record["host"], record["folder"]).replace('"', "");
    sandbox.sh("uname -n; pwd").prints_just(&place);
    assert_eq!(
        (&record["verdict"], &record["log"]),
        (&"passed".into(), &sandbox.path("t.log").to_str().into())
    );
}

#[test]
fn a_rerun_keeps_the_last_failing_log() {
    let sandbox = Sandbox::new();
    sandbox.run("t sh -c 'echo broken; false'").exits(1);
    sandbox.run("t true").exits(0);
    sandbox.run("t true").exits(0);
    assert!(sandbox.read("t.failed.log").ends_with("\nbroken\n"));
}

#[test]
fn two_runs_of_one_name_keep_both_logs() {
    let sandbox = Sandbox::new();
    let holder = sandbox.hold("t");
    sandbox.run("t sh -c 'echo second; false'").exits(1).says("see log: ./t~2.log");
    release(holder);
    assert!(
        !sandbox.read("t.log").contains("second")
            && sandbox.read("t~2.log").ends_with("\nsecond\n")
    );
    sandbox.run("--report .").exits(1).prints("1 passed, 1 failed");
    sandbox.run("t true").exits(0);
    sandbox.run("--report .").exits(0).prints("1 test: 1 passed");
}

#[test]
fn a_log_that_cannot_be_written_costs_one_warning() {
    let sandbox = Sandbox::new();
    sandbox.run("--log-dir /proc/none t echo fine").exits(0).warns(1).prints_just("fine");
    // A file size limit fails a write as a full disk does.
    for flags in ["", "--retries 1"] {
        let ran = sandbox.sh(&format!(
            "set -o pipefail; ulimit -f 8; rankshim {flags} t head -c 5000000 /dev/zero | wc -c"
        ));
        ran.exits(0).warns(1).prints_just("5000000");
    }
    sandbox.sh("rankshim t echo kept > /dev/full").exits(0).warns(1);
    assert!(sandbox.read("t.log").ends_with("\nkept\n"));
}

#[test]
fn a_deleted_log_folder_is_put_back() {
    let sandbox = Sandbox::new();
    sandbox.run("--log-dir logs t sh -c 'echo before; rm -r logs; echo after'").exits(0).warns(0);
    assert!(sandbox.read("logs/t.log").ends_with("\nbefore\nafter\n"));
    assert_eq!(sandbox.verdict("logs/t"), "passed");
}

#[test]
fn a_deleted_default_folder_gets_its_gitignore_back() {
    let sandbox = Sandbox::new();
    sandbox
        .run("LOG_DIR= t sh -c 'until rm rankshim-logs/t.log; do :; done; rm -r rankshim-logs'")
        .exits(0)
        .warns(0);
    assert!(sandbox.has("rankshim-logs/.gitignore") && sandbox.has("rankshim-logs/t.log"));
}
