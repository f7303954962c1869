//! No failure loses its record, or hides behind a pass.

use std::os::unix::process::CommandExt;

use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{RANKSHIM, Ran, Sandbox, await_that, finish, release};

#[test]
fn without_a_name_each_command_is_a_test_of_its_own() {
    for (failing, passing) in [
        ("-- mpiexec.mpich -n 3 ./ring", "-- mpiexec.mpich -n 2 ./ring"),
        ("-- env BAD=1 ./ring", "-- env BAD= ./ring"),
        ("-- ./ring bad --gtest_filter=ring", "-- ./ring --gtest_filter=ring"),
        ("-- bad/ring", "-- ./ring"),
        ("-- bad/ring", "ring ./ring"),
        ("ring bad/ring", "-- ./ring"),
        ("ROCSHMEM_SLR_NP=3 -- ./ring", "ROCSHMEM_SLR_NP=2 -- ./ring"),
        ("BAD=1 --gpus 0 -- ./ring", "-- ./ring"),
        ("BAD=1 RANKSHIM_GPUS=0 -- ./ring", "-- ./ring"),
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .script("ring", "case $0$1$BAD$PMI_SIZE$ROCSHMEM_SLR_NP in *bad*|*[13]) exit 1; esac");
        sandbox.script("bad/ring", "exit 1");
        for _ in 0..2 {
            sandbox.run(failing).exits(1).says("Test: ring (");
            sandbox.run(passing).exits(0).says("Test: ring (");
        }
        sandbox.run("--report .").exits(1).prints("2 tests: 1 passed, 1 failed");
        assert_eq!(sandbox.verdict("ring"), "failed");
    }
}

#[test]
fn the_folder_tells_commands_apart_but_a_moved_tree_and_a_timeout_do_not() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir a b; touch b/ok; for in in a b; do (cd $in; rankshim --log-dir ../logs -- test -e ok); done");
    sandbox.run("--report logs").exits(1).prints("1 passed, 1 failed").prints("/a)");
    sandbox.sh("cd a; LOG_DIR= rankshim -- test -e ok; mv ../a ../c; touch ok; LOG_DIR= rankshim --timeout 1h -- test -e ok").exits(0);
    sandbox.run("--report c").exits(0).prints("1 test: 1 passed");
}

#[test]
fn a_command_still_replaces_its_own_record_once_the_plain_name_is_free() {
    let sandbox = Sandbox::new();
    sandbox.run("-- env A=1 test -e ok").exits(1);
    sandbox.sh("rankshim -- test -e ok; touch ok; rm 'test -e ok'.*").exits(0);
    sandbox.run("-- test -e ok").exits(0);
    sandbox.run("--report .").exits(0).prints("1 test: 1 passed");
}

#[test]
fn a_failure_outlasts_a_run_of_its_name_that_was_waiting_for_gpus() {
    let mut sandbox = Sandbox::on(EIGHT_GPUS);
    sandbox.set("RANKSHIM_PER_GPU", "1");
    let hog = sandbox.hold("--gpus 8 hog");
    let waiter = sandbox.start("--gpus 1 t true");
    await_that("its record", || {
        sandbox.has("t.rankshim.json") && !sandbox.read("t.rankshim.json").is_empty()
    });
    sandbox.run("t false").exits(1);
    release(hog);
    finish(waiter).exits(0);
    sandbox.run("--report .").exits(1).prints("2 passed, 1 failed");
}

#[test]
fn a_rerun_does_not_replace_a_run_that_is_still_going() {
    let sandbox = Sandbox::new();
    let (first, second) = (sandbox.hold("t"), sandbox.hold("t"));
    release(first);
    sandbox.run("t true").exits(0);
    sandbox.run("--report .").exits(1).prints("1 passed, 1 running");
    release(second);
}

#[test]
fn a_failure_that_cannot_be_written_in_full_turns_the_report_red() {
    let long = "x".repeat(2000);
    for (kib, shown) in [(1, "1 failed"), (0, "1 damaged")] {
        let sandbox = Sandbox::new();
        sandbox.sh("rankshim good true; rankshim t true").exits(0);
        sandbox.sh(&format!("ulimit -f {kib}; rankshim t false {long}")).exits(1);
        sandbox.run("--report .").exits(1).prints(shown);
        sandbox.run("t true").exits(0);
        sandbox.run("--report .").exits(0).prints("2 tests: 2 passed");
    }
}

#[test]
fn only_its_own_command_replaces_an_empty_record() {
    let sandbox = Sandbox::new();
    sandbox.sh("ulimit -f 0; rankshim -- env A=1 test -e ok").exits(1);
    sandbox.sh("touch ok; rankshim -- test -e ok").exits(0);
    sandbox.run("--report .").exits(1).prints("1 passed, 1 damaged");
    sandbox.run("-- env A=1 test -e ok").exits(0);
    sandbox.run("--report .").exits(0).prints("2 tests: 2 passed");
}

#[test]
fn a_failure_on_a_full_disk_turns_the_report_red() {
    let sandbox = Sandbox::new();
    if sandbox.sh("unshare -rm true").code != Some(0) {
        return eprintln!("skipped: no mount namespace can be had here");
    }
    sandbox.script(
        "steps",
        "mkdir logs; mount -t tmpfs -o size=64k none logs; export LOG_DIR=logs
         rankshim good true; rankshim old true; cat /dev/zero > logs/filler
         rankshim new false; rankshim old false; rankshim --report logs",
    );
    sandbox.sh("unshare -rm ./steps").exits(1).prints("1 passed, 1 failed, 1 damaged");
    sandbox.script(
        "steps",
        "mount -t tmpfs -o nr_inodes=3 none logs; export LOG_DIR=logs
         rankshim good true; rankshim new false; rankshim --report logs",
    );
    sandbox
        .sh("unshare -rm ./steps")
        .exits(1)
        .prints("logs: its disk has no room for another file");
}

/// rankshim as a user who is not root, with the default log folder.
fn run_as(user: u32, sandbox: &Sandbox, line: &str) -> Ran {
    let mut command = sandbox.command(sandbox.path("shim"));
    finish(command.uid(user).gid(user).env("LOG_DIR", "").args(line.split(' ')).spawn().unwrap())
}

#[test]
fn a_failure_shows_in_a_folder_that_is_shared_with_another_user() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: only root can be two users");
    }
    for mode in ["777", "1777", "755"] {
        let sandbox = Sandbox::new();
        sandbox.sh(&format!("cp {RANKSHIM} shim; chmod -R a+rwX .")).exits(0);
        run_as(60001, &sandbox, "t true").exits(0);
        sandbox.sh(&format!("chmod {mode} rankshim-logs")).exits(0);
        for _ in 0..2 {
            run_as(60002, &sandbox, "t false").exits(1).warns(0);
        }
        run_as(60001, &sandbox, "--report rankshim-logs").exits(1).prints("1 failed");
        run_as(60002, &sandbox, "t true").exits(0);
        run_as(60001, &sandbox, "--report rankshim-logs").exits(0);
        run_as(60001, &sandbox, "t false").exits(1).warns(0);
        run_as(60002, &sandbox, "--report rankshim-logs").exits(1).prints("1 failed");
        sandbox.sh("find . -name '*~3*' -o -name '*.rankshim*.log'").prints_just("");
    }
}
