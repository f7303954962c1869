//! rankshim removes and overwrites only what it wrote.

use crate::support::{PROJECT, Sandbox, await_that, finish, signal};

/// The files of test `t`, sorted.
fn files(sandbox: &Sandbox) -> String {
    sandbox.sh("LC_ALL=C; echo t.* t~*").out.replace(" t~*", "").trim().into()
}

fn kill_a_run(sandbox: &Sandbox) {
    let holder = sandbox.hold("t");
    sandbox.await_file("t.log");
    signal(&holder, rustix::process::Signal::KILL);
    finish(holder);
    await_that("the watchdog's end", || sandbox.survivors().is_empty());
}

#[test]
fn the_users_files_stay_and_reruns_take_the_same_other_names() {
    let sandbox = Sandbox::new();
    let theirs = ["t.log", "t.failed.log", "t.rankshim.log"];
    theirs.iter().for_each(|name| sandbox.write(name, "# notes of mine\n"));
    for run in 1..=3 {
        let ran = sandbox.run(&format!("t sh -c 'echo run {run}; false'"));
        ran.exits(1).warns(0).says("see log: ./t.rankshim2.log");
    }
    assert!(sandbox.read("t.failed.rankshim.log").ends_with("\nrun 2\n"));
    sandbox.run("--report . --format junit").prints("\nrun 3\n").never_shows("notes of mine");
    assert_eq!(
        files(&sandbox),
        "t.failed.log t.failed.rankshim.log t.log t.rankshim.json t.rankshim.log t.rankshim2.log"
    );
    sandbox.run("--gpus 1 t true").exits(125);
    assert!(theirs.iter().all(|name| sandbox.read(name) == "# notes of mine\n"));
}

#[test]
fn a_log_that_the_user_replaced_or_changed_is_theirs() {
    for change in ["echo '# mine.' > t.log", "echo note >> t.log", "sed -i s/false/FALSE/ t.log"] {
        let sandbox = Sandbox::new();
        sandbox.sh("rankshim t false; rankshim t false").exits(1);
        let failed_too = change.replace("t.log", "t.failed.log");
        let before = sandbox.sh(&format!("{change}; {failed_too}; cat t.log t.failed.log")).out;
        sandbox.sh("for run in 1 2 3; do rankshim t false; done");
        assert_eq!(sandbox.sh("cat t.log t.failed.log").out, before);
    }
}

#[test]
fn links_folders_and_other_files_under_our_names_stay() {
    for make in ["ln -s precious", "ln -s nowhere", "ln precious", "mkdir", "mkfifo", "cp precious"]
    {
        let sandbox = Sandbox::new();
        sandbox.write("precious", "mine");
        let names = "t.log t.failed.log t.rankshim.json";
        sandbox.sh(&format!("for name in {names}; do {make} $name; done")).exits(0);
        let list = format!("ls -dil --full-time precious {names}");
        let before = sandbox.sh(&list).out;
        for _ in 0..2 {
            sandbox.run("t false").exits(1).warns(0);
        }
        sandbox.run("--report .").exits(1).prints("failed");
        assert_eq!(sandbox.sh(&list).out, before);
        assert!(sandbox.verdict("t~2") == "failed" && !sandbox.has("t~3.log"));
    }
}

#[test]
fn a_copied_folder_is_still_ours_and_an_archive_of_hard_links_stays_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.sh("for run in 1 2; do rankshim --log-dir old t sh -c 'seq 5000; false'; done");
    sandbox.sh("cp -r old copy; cp -rl old linked; cp -r old reference").exits(0);
    for folder in ["copy", "linked"] {
        sandbox.run(&format!("--log-dir {folder} t true")).exits(0);
        sandbox.sh(&format!("ls {folder}")).prints_just("t.failed.log\nt.log\nt.rankshim.json");
        assert_eq!(sandbox.read(format!("{folder}/t.log")), "# true\n");
    }
    sandbox.sh("diff -r old reference").exits(0);
}

#[test]
fn the_first_releases_logs_are_ours() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("cp {PROJECT}/tests/data/records-v1/{{amo,get}}.* .")).exits(0);
    sandbox.write("amo.failed.log", "# sh -c older\n");
    sandbox.write("get.log", "mine");
    sandbox.sh("rankshim amo true && rankshim get true").exits(0);
    assert_eq!(sandbox.read("amo.failed.log"), "# ./test\nwrong value at 7\n");
    assert_eq!((&*sandbox.read("amo.log"), &*sandbox.read("get.log")), ("# true\n", "mine"));
}

#[test]
fn the_logs_of_a_killed_run_and_of_kept_children_are_ours() {
    let sandbox = Sandbox::new();
    kill_a_run(&sandbox);
    sandbox.script("server", "(until [ -e go ]; do sleep 0.01; done; echo late) &");
    sandbox.run("--keep-children t ./server").exits(0);
    sandbox.write("go", "");
    await_that("the late line", || sandbox.read("t.log").ends_with("late\n"));
    sandbox.run("t true").exits(0);
    assert_eq!(files(&sandbox), "t.failed.log t.log t.rankshim.json");
}

#[test]
fn a_killed_runs_empty_log_is_ours_unless_our_output_goes_there() {
    for (redirection, log) in [("", "# echo hi\nhi\n"), ("> t.log", "hi\n")] {
        let sandbox = Sandbox::new();
        kill_a_run(&sandbox);
        sandbox.sh(&format!(": > t.log; rankshim t echo hi {redirection}")).exits(0);
        assert_eq!(sandbox.read("t.log"), log);
    }
}

#[test]
fn a_file_that_the_command_names_is_left_to_it() {
    let sandbox = Sandbox::new();
    let line = "t sh -c 'echo out; sleep 0.1; set -C; echo data > t.log && grep -vx data t.log'";
    sandbox.run(line).exits(1).prints_just("out").never_shows("exists");
    assert_eq!(sandbox.read("t.log"), "data\n");
    assert!(sandbox.read("t.rankshim.log").ends_with("\nout\n"));
    sandbox.run("u test ! -e u.log").exits(0);
    assert_eq!(sandbox.read("u.log"), "# test '!' -e u.log\n");
}

#[test]
fn the_log_moves_aside_for_a_test_that_writes_to_its_name() {
    // The first is exactly as long as the log that it overwrites.
    for write in ["> t.log", ">> t.log", "> new; mv new t.log"] {
        let sandbox = Sandbox::new();
        let data = "data of its own.\n";
        let await_log = "until grep -qs before t.log; do sleep 0.01; done";
        let body =
            format!("echo before\n{await_log}\nprintf \"{data}\" {write}\necho after; false");
        sandbox.script("own12", &body);
        sandbox.run("t ./own12").exits(1).says("see log: ./t.rankshim.log");
        assert_eq!(sandbox.read("t.rankshim.log"), "# ./own12\nbefore\nafter\n");
        sandbox.run("t true").exits(0);
        assert_eq!(sandbox.read("t.log"), data);
    }
}
