use rustix::process::Signal;

use crate::support::Sandbox;

#[test]
fn each_ending_has_its_verdict_and_exit_code() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nfail_on_output = '^bad( \\d+|. x)$'\nskip_on_output = 'no device'\n[[rule]]\ntest = 'known'\nxfail = 'bug 7'");
    sandbox.write("plain", "");
    for (line, verdict, code) in [
        ("t true", "passed", 0),
        ("t sh -c 'exit 3'", "failed", 3),
        ("t sh -c 'exit 139'", "failed", 139),
        ("t sh -c 'exit 125'", "failed", 1),
        ("--skip-code 77 t sh -c 'exit 125'", "failed", 125),
        ("--skip-code 1 t false", "failed", 2),
        ("--skip-on-exit 77 t sh -c 'exit 77'", "skipped", 125),
        ("--skip-code 77 t echo no device", "skipped", 77),
        ("t printf 'ok\\nbad 1'", "failed", 1),
        ("t sh -c 'printf \"bad 1\\r\\n\" >&2'", "failed", 1),
        ("t printf 'bad\\n 1\\nnot bad 1\\n'", "passed", 0),
        ("t printf 'no device\\nbad 1\\n'", "failed", 1),
        ("t sh -c 'echo no device; exit 4'", "failed", 4),
        ("--skip-on-exit 77 t sh -c 'echo bad 1; exit 77'", "failed", 77),
        ("t printf 'bad\\377 x\\n'", "failed", 1),
        ("--retries 1 --skip-on-exit 7 t sh -c 'mkdir once && exit 1; exit 7'", "failed", 1),
        ("--timeout soon t true", "error", 2),
        ("known cmake -E env ./absent", "error", 1),
        ("known timeout 5x true", "error", 1),
        ("t absent", "error", 127),
        ("t env absent", "error", 127),
        ("t ./plain", "error", 126),
        ("--timeout 0.05 t sleep 1000", "timeout", 124),
        ("known false", "xfailed", 125),
        ("known sh -c 'kill -SEGV $$'", "xfailed", 125),
        ("--timeout 0.05 known sleep 1000", "xfailed", 125),
        ("known true", "xpassed", 1),
        ("known absent", "error", 127),
    ] {
        let ran = sandbox.run(line).exits(code);
        let name = if line.contains("known") { "known" } else { "t" };
        assert_eq!(
            (&*sandbox.verdict(name), &sandbox.record(name)["exit_code"]),
            (verdict, &code.into()),
            "{line}"
        );
        ran.never_shows("FAILED");
    }
    sandbox
        .run("t sh -c 'exit 125'")
        .says("125 would read as a skip")
        .says("Test failed - see log: ./t.log\n");
}

#[test]
fn a_crash_kills_rankshim_the_same_way_and_without_a_core() {
    let sandbox = Sandbox::new();
    let ran = sandbox.sh("ulimit -c hard; exec rankshim t sh -c 'ulimit -c 0; kill -SEGV $$'");
    ran.dies_of(Signal::SEGV).says("killed by SIGSEGV");
    assert_eq!((&*sandbox.verdict("t"), &sandbox.record("t")["signal"]), ("crashed", &11.into()));
    sandbox.sh("ls").never_shows("core");
    sandbox.run("t sh -c 'kill -BUS $$'").dies_of(Signal::BUS).says("/dev/shm has 0 MiB free");
    sandbox.run("t sh -c 'kill -KILL $$'").dies_of(Signal::KILL);
}

#[test]
fn only_the_last_attempt_is_shown_and_the_failing_log_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "flaky",
        "echo >> tries; n=$(wc -l < tries); echo try $n; echo err $n >&2; [ $n = $1 ]",
    );
    sandbox
        .run("--retries 5 t ./flaky 3")
        .exits(0)
        .prints_just("try 3")
        .says("err 3")
        .never_shows("err 2");
    assert_eq!((&*sandbox.verdict("t"), &sandbox.record("t")["attempts"]), ("flaky", &3.into()));
    assert!(
        sandbox.read("t.failed.log").contains("try 2") && sandbox.read("t.log").contains("try 3")
    );
    sandbox.run("--retries 1 t ./flaky 0").exits(1).prints_just("try 5");
}

#[test]
fn errors_and_expected_failures_are_not_retried() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nretries = 2\n[[rule]]\ntest = 'known'\nxfail = 'bug'");
    for (name, command, attempts) in [("t", "absent", 1), ("known", "false", 1), ("t", "false", 3)]
    {
        sandbox.run(&format!("{name} {command}"));
        assert_eq!(sandbox.record(name)["attempts"], attempts);
    }
}

#[test]
fn our_own_lines_never_have_the_word_that_suites_match() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\ntest = 's*'\nskip = 'FAILED upstream'");
    sandbox.run("s true").exits(125).never_shows("FAILED");
    sandbox.run("s_FAILED true").says("Skip: s_FAILED");
    sandbox.run("t echo FAILED").exits(0).prints_just("FAILED");
}

#[test]
fn a_script_without_an_interpreter_line_runs_as_from_a_shell() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("echo 'echo ran' > bare; chmod +x bare; rankshim t ./bare")
        .exits(0)
        .prints_just("ran");
    sandbox
        .sh("echo '#!/absent' > bare; rankshim t ./bare")
        .exits(127)
        .says("its interpreter is missing");
}
