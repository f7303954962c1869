use rustix::process::Signal;

use super::{rank_script, run, with_crash_program};
use crate::support::{MPIS, Sandbox, await_that, finish, signal};

const AT_THE_FAULT: &str = "got SIGSEGV; its stack, innermost call first:\n  write_nowhere (";

/// A PATH with all of /usr/bin but these programs.
fn hide(sandbox: &mut Sandbox, programs: &str) {
    sandbox
        .sh(&format!("mkdir few; cp -s /usr/bin/* few 2>/dev/null; cd few; rm {programs}"))
        .exits(0);
    sandbox.set("PATH", sandbox.path("few").display().to_string());
}

#[test]
fn a_crash_shows_the_line_of_the_fault_and_ends_the_rank_as_it_would_have() {
    for mpi in MPIS {
        let sandbox = with_crash_program(mpi);
        for mode in ["fault", "thread", "handler"] {
            let line = format!("--crash-stacks t mpirun.{mpi} -n 2 ./crash {mode}");
            let ran = run(&sandbox, &line).dies_of(Signal::SEGV).says(AT_THE_FAULT);
            let ran = ran.says("crash.c:16)").says("rankshim: in rank 1 on ");
            assert!(ran.err.find(AT_THE_FAULT) < ran.err.find("was killed by SIGSEGV"));
            assert!(sandbox.read("t.log").contains(AT_THE_FAULT));
        }
        let line = format!("--crash-stacks t mpirun.{mpi} -n 2 ./crash abort");
        run(&sandbox, &line).dies_of(Signal::ABORT).says("got SIGABRT").says("crash.c:36)");
    }
}

#[test]
fn a_program_behind_wrappers_is_followed() {
    let sandbox = with_crash_program("mpich");
    rank_script(&sandbox, "yes | head -1; timeout --foreground 999 ./crash fault; exit $?");
    run(&sandbox, "--crash-stacks t mpirun.mpich -n 2 ./rank").says(AT_THE_FAULT);
    assert_eq!(sandbox.record("t")["first_failure"]["rank"], 1);
}

#[test]
fn eu_stack_will_do() {
    let mut sandbox = with_crash_program("openmpi");
    hide(&mut sandbox, "gdb");
    for mode in ["thread", "handler"] {
        let line = format!("--crash-stacks t mpirun.openmpi -n 2 ./crash {mode}");
        run(&sandbox, &line).dies_of(Signal::SEGV).says(AT_THE_FAULT).says("crash.c:16");
    }
}

#[test]
fn a_signal_that_the_rank_survives_is_no_crash() {
    let sandbox = with_crash_program("openmpi");
    run(&sandbox, "--crash-stacks t mpirun.openmpi -n 2 ./crash recover")
        .exits(0)
        .never_shows("SIG");
    rank_script(
        &sandbox,
        "trap 'echo caught' SEGV; trap '' ABRT; kill -SEGV $$; kill -ABRT $$; false",
    );
    let ran = run(&sandbox, "--crash-stacks t mpirun.openmpi -n 1 ./rank");
    ran.exits(1).prints("caught").never_shows("its stack");
}

#[test]
fn a_rank_that_fails_while_anothers_stack_is_taken_is_not_the_first() {
    for (mpi, crash) in [("openmpi", "kill -SEGV $$"), ("mpich", "sh -c 'kill -SEGV $$'; exit 9")] {
        let sandbox = Sandbox::new();
        sandbox.script(
            "bin/gdb",
            "touch held; until [ -e failed ]; do sleep .01; done; exec /usr/bin/gdb \"$@\"",
        );
        rank_script(
            &sandbox,
            &format!(
                "[ $rank = 1 ] && {{ {crash}; }}
                 until [ -e held ]; do sleep .01; done; touch failed; exit 3"
            ),
        );
        let ran = run(&sandbox, &format!("--crash-stacks t mpirun.{mpi} -n 2 ./rank"));
        ran.says("got SIGSEGV; its stack").says("rank 0 failed too");
        assert_eq!(sandbox.record("t")["first_failure"]["rank"], 1);
    }
}

#[test]
fn the_hang_report_still_gets_stacks() {
    let sandbox = with_crash_program("openmpi");
    let child = sandbox.start("--crash-stacks --rank-logs t mpirun.openmpi -n 2 ./crash hang");
    let is_waiting = || sandbox.read("t.rank1.log").contains("last words");
    await_that("the hang", || sandbox.has("ready.1") && is_waiting());
    signal(&child, Signal::VTALARM);
    finish(child).exits(124).says("stay_away < go_wrong < main");
    assert!(sandbox.survivors().is_empty());
}

#[test]
fn a_traced_rank_stays_stopped_until_it_is_continued() {
    let sandbox = Sandbox::new();
    rank_script(
        &sandbox,
        r#"sh -c 'kill -STOP $$; echo woken' &
           until grep -qi '^State:.t' /proc/$!/status; do sleep .01; done
           sleep .2; echo waking; kill -CONT $!; wait"#,
    );
    run(&sandbox, "--crash-stacks t mpirun.mpich -n 1 ./rank")
        .exits(0)
        .prints_just("waking\nwoken");
}

#[test]
fn where_there_can_be_no_stack_the_test_runs_and_one_line_says_why() {
    let mut sandbox = Sandbox::new();
    let launch = "--crash-stacks t mpirun.mpich -n 2";
    sandbox.sh("echo 'int main() {}' | cc -fsanitize=address -x c - -o checked").exits(0);
    run(&sandbox, &format!("{launch} ./checked")).exits(0).warns(1).says("has a sanitizer");
    run(&sandbox, &format!("--no-watch-ranks {launch} true")).exits(0).warns(1).says("is off");

    // What one rankshim traces, another cannot.
    let inner = format!("rankshim {launch} true");
    let nested =
        format!("--crash-stacks outer mpirun.openmpi -n 1 env -i PATH=/usr/bin bin/{inner}");
    run(&sandbox, &nested).exits(0).warns(1).says("cannot trace the test: Operation not permitted");

    hide(&mut sandbox, "gdb eu-stack");
    run(&sandbox, &format!("{launch} true")).exits(0).warns(1).says("neither gdb nor eu-stack");
}

#[test]
fn a_test_with_no_launcher_has_a_stack_and_its_usual_verdicts() {
    let sandbox = Sandbox::new();
    sandbox.write("null.c", "int main() {\n  return *(volatile int *)0;\n}");
    sandbox.sh("cc -g -o null null.c").exits(0);
    let ran = sandbox.run("--crash-stacks t ./null").dies_of(Signal::SEGV);
    ran.says("  main (null.c:2)\nrankshim: killed by SIGSEGV");
    sandbox.run("--crash-stacks t true").exits(0).warns(0);
    sandbox.run("--crash-stacks t ./absent").exits(127);
    assert_eq!(sandbox.verdict("t"), "error");
}
