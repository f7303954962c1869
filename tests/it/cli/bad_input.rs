//! Junk and excess where rankshim reads what others wrote. Every run has a cap on memory and time.

use serde_json::json;

use crate::support::{MPIS, PROJECT, Ran, Sandbox};

/// Each process gets 48 MiB of data and 20 s of processor time.
fn capped(sandbox: &Sandbox, script: &str) -> Ran {
    // Hydra may die of SIGPIPE if its input is at its end.
    sandbox.sh(&format!("mkfifo input; exec <>input; rm input; ulimit -d 49152 -t 20; {script}"))
}

/// A script that runs `body` in the roster of its own launch, and then its arguments.
fn meddler(sandbox: &Sandbox, body: &str) {
    sandbox.script(
        "meddler",
        &format!("(cd $TMPDIR/.rankshim-ranks.* && {body}) || exit 99\nexec \"$@\""),
    );
}

#[test]
fn another_user_can_neither_read_nor_write_the_roster() {
    let sandbox = Sandbox::new();
    sandbox.sh("chmod 777 . tmp").exits(0);
    let stranger = "setpriv --reuid 65534 --regid 65534 --clear-groups sh -c";
    meddler(
        &sandbox,
        &format!(
            "for act in 'ls .' 'touch 9.x.1.notes' \"echo >> $(ls *.notes)\"
             do if {stranger} \"$act\"; then exit 1; fi; done"
        ),
    );
    let ran = capped(&sandbox, "umask 0; rankshim t mpirun.mpich -n 1 ./meddler true").exits(0);
    assert_eq!(ran.err.matches("Permission denied").count(), 3, "{}", ran.err);
}

#[test]
fn junk_in_the_roster_changes_no_verdict() {
    let sandbox = Sandbox::new();
    let no_signal =
        r#"{"Ended":{"status":{"Signal":128},"at":1,"by_launcher":false,"out_of_memory":false}}"#;
    sandbox.write("no_signal", format!("{{\"Started\":{{\"host\":\"h\"}}}}\n{no_signal}\n"));
    meddler(
        &sandbox,
        "for notes in [0-9]*.notes; do head -c 9999 /dev/urandom >> $notes; printf '\\n{\"Ended' >> $notes; done
         mkfifo fifo$$.notes; mkdir folder$$.notes; ln -s /dev/zero link$$.notes
         truncate -s 1T huge$$.notes; head -c 1M /dev/zero | tr '\\0' '[' > deep$$.notes",
    );
    for mpi in MPIS {
        let run = |command| {
            capped(&sandbox, &format!("rankshim t mpirun.{mpi} -n 1 ./meddler {command}"))
        };
        run("true").exits(0);
        assert_eq!(sandbox.record("t")["ranks_heard"], 1);
        run("sh -c 'exit 3'").exits(3).says("exited with code 3");
    }
    meddler(&sandbox, "cp $OLDPWD/no_signal forged.notes");
    capped(&sandbox, "rankshim t mpirun.mpich -n 1 ./meddler false").exits(1);
}

#[test]
fn a_rank_whose_notes_are_over_the_limit_is_never_heard_from() {
    let sandbox = Sandbox::new();
    for (size, heard) in [("16383K", 1), ("16M", 0)] {
        meddler(&sandbox, &format!("truncate -s {size} *.notes"));
        capped(&sandbox, "rankshim t mpirun.mpich -n 1 ./meddler false").exits(1);
        assert_eq!(sandbox.record("t")["ranks_heard"], heard);
    }
}

fn with_cases() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("c++ -o cases {PROJECT}/tests/data/cases.cc -lgtest")).exits(0);
    sandbox
}

/// Bash's words for a connection to the port of the rank that it is run in.
const PORT: &str = "/dev/tcp/127.0.0.1/${GTEST_STREAM_RESULT_TO#*:}";

#[test]
fn junk_on_the_googletest_port_changes_no_verdict() {
    let sandbox = with_cases();
    let junk = format!(
        "head -c 9999 /dev/urandom > {PORT}; head -c 100M /dev/zero > {PORT}
         printf \"GET / HTTP/1.0\\r\\n\\r\\n\" > {PORT}; exec 3<> {PORT}; printf event= >&3"
    );
    for user in [0, 65534] {
        let script = format!(
            "setpriv --reuid {user} bash -c '{junk}; echo; exec sleep 1000' | {{ read connected
             ./cases --gtest_filter=*.Passes:*FailsOnAll; echo $? > status; }} &
             until test -s status; do sleep 0.05; done; exit $(cat status)"
        );
        sandbox.script("visited", &script);
        let ran = sandbox.sh("rm -f status; ulimit -d 131072 -t 20; rankshim --gtest t ./visited");
        ran.exits(1).says("2 cases: 1 passed, 1 failed, from 1 launch");
    }
}

#[test]
fn another_users_events_are_not_heard_however_late_the_watcher_looks() {
    let sandbox = with_cases();
    sandbox.sh(&format!("cc -o no_netlink {PROJECT}/tests/data/no_netlink.c")).exits(0);
    sandbox.script(
        "visited",
        &format!(
            r#"events='v\nevent=TestCaseStart&name=Forged\nevent=TestStart&name=Case\nevent=TestEnd&passed=1\n'
            visit="exec 3<> {PORT}; printf '$events' >&3"
            setpriv --reuid 65534 bash -c "$visit; sleep 0.2"
            kill -STOP $PPID; (sleep 0.5; kill -CONT $PPID) &
            test -e visited_once || setpriv --reuid 65534 bash -c "$visit"
            touch visited_once; exec "$@""#
        ),
    );
    for start in ["", "./no_netlink"] {
        let run = |line| {
            sandbox.sh(&format!("rm -f visited_once; {start} rankshim --gtest t ./visited {line}"))
        };
        run("./cases --gtest_filter=*.Passes").exits(0).says("1 case: 1 passed, from 3 launches");
        run("true").says("no rank ran GoogleTest's cases").never_shows("passed");
    }
}

#[test]
fn a_program_with_a_stream_or_status_file_of_its_own_runs_as_it_does_bare() {
    let sandbox = with_cases();
    let line = "--gtest t ./cases --gtest_filter=*.Passes";
    sandbox.run(&format!("GTEST_SHARD_STATUS_FILE=status {line}")).exits(0);
    assert!(sandbox.has("status"));
    let ran = sandbox.run(&format!("{line} --gtest_stream_result_to="));
    ran.prints("[       OK ] Kinds.Passes").says("GoogleTest ran, but its events were not heard");
}

#[test]
fn another_users_idle_connections_do_not_shut_the_rank_out() {
    let sandbox = with_cases();
    let crowd = format!("ulimit -n hard; for n in $(seq 100); do exec {{fd}}<> {PORT}; done");
    sandbox.script(
        "visited",
        &format!(
            "setpriv --reuid 65534 bash -c '{crowd}; touch tmp/crowded; exec sleep 1000' &
             until test -e tmp/crowded; do sleep 0.05; done; exec ./cases --gtest_filter=*.Passes"
        ),
    );
    let ran = capped(&sandbox, "chmod 777 . tmp; ulimit -Sn 64; rankshim --gtest t ./visited");
    ran.exits(0).says("1 case: 1 passed, from 1 launch");
}

#[test]
fn a_long_message_or_a_flood_of_them_is_not_held_in_memory() {
    let sandbox = Sandbox::new();
    // A stand-in for a program, which could not make such a message under the cap itself.
    sandbox.write(
        "program",
        format!(
            r#"exec > {PORT}; say() {{ printf 'event=%s\n' "$@"; }}
            echo version; say TestCaseStart\&name=S TestStart\&name=Long
            printf 'event=TestPartResult&file=a.cc&line=1&message=Failed%%0A'
            for part in $(seq 100); do head -c 1M /dev/zero | tr '\0' x; sleep 0.02; done; echo
            yes 'event=TestPartResult&file=a.cc&line=1&message=more' | head -100000
            say TestEnd\&passed=0 TestStart\&name=Next TestEnd\&passed=1
            remark="event=TestPartResult&file=a.cc&line=2&message=Failed%0A$(printf %4000s)"
            for part in $(seq 100); do yes "$remark" | head -250; sleep 0.02; done
            say TestCaseEnd\&passed=0 TestProgramEnd; exit 1"#
        ),
    );
    let ran = capped(&sandbox, "rankshim --gtest t bash program").exits(1);
    ran.says("2 cases: 1 passed, 1 failed").says("outside any case, a.cc:2: Failed");
    let report = sandbox.run("--report . --format json").json();
    let kept = format!("a.cc:1: Failed\n{}\n{}", "x".repeat(3993), "a.cc:1: more\n".repeat(7));
    assert_eq!(report["tests"][1]["post_mortem"], kept);
}

#[test]
fn launches_that_never_reach_a_case_come_to_an_end() {
    let sandbox = with_cases();
    let body =
        r#"case "$*" in *list_tests*) exec ./cases "$@";; esac; printf x >> runs; kill -9 $PPID"#;
    sandbox.script("doomed", body);
    let ran = capped(&sandbox, "rankshim --gtest t mpirun.mpich -n 1 ./doomed");
    assert_ne!(ran.code, Some(0), "{ran:#?}");
    assert_eq!(sandbox.read("runs").len(), 7, "{ran:#?}");
}

#[test]
fn past_a_limit_of_shell_strings_the_count_is_unknown() {
    let sandbox = Sandbox::new();
    let ranks = |script: &str| {
        sandbox.write("string", script);
        let explain = r#"N=4 WIDE=$(yes x | head -c 100K) rankshim --explain --format json t sh -c "$(< string)""#;
        capped(&sandbox, explain).exits(0).json()["ranks"].clone()
    };
    let after = |start: &str, times| format!(": {}; mpirun -n $N a", start.repeat(times));
    let nested = |depth| format!("{}mpirun -n 4 a{}", ": $(".repeat(depth), ")".repeat(depth));
    let quoted = |depth| {
        let quote = |inner: String, _| format!("sh -c {}", shlex::try_quote(&inner).unwrap());
        (1..depth).fold("mpirun -n 4 a".to_owned(), quote)
    };
    for (within, past, far_past) in [
        (after("$N", 255), after("$N", 256), after("$N", 60_000)),
        (after("\"$WIDE\"", 2), after("\"$WIDE\"", 3), after("\"$WIDE\"", 15_000)),
        (nested(8), nested(9), nested(25_000)),
        (quoted(4), quoted(5), quoted(8)),
    ] {
        assert_eq!(
            [within, past, far_past].map(|script| ranks(&script)),
            [json!(4), json!(null), json!(null)]
        );
    }
}

#[test]
fn colour_codes_without_end_hide_no_line() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nfail_on_output = '^needle$'");
    for (opening, filler) in [(r"\033[", "1"), (r"\033]", "x"), ("", r"\033")] {
        sandbox.script(
            "flood",
            &format!(r"printf '{opening}'; head -c 8M /dev/zero | tr '\0' '{filler}'; printf '\nnee\033[1mdle\n'"),
        );
        capped(&sandbox, "rankshim t ./flood > /dev/null").exits(1).says("fail_on_output: needle");
    }
}

#[test]
fn any_size_is_taken_or_refused_at_once() {
    let sandbox = Sandbox::new();
    for size in ["1K", "16777216T", "1e400"] {
        capped(&sandbox, &format!("rankshim --quiet --max-log {size} t seq 9999")).exits(0);
        assert!(sandbox.read("t.log").ends_with("\n9999\n"), "{size}");
    }
    for size in ["1023", "-1M", "1e-400", "nan", "1P", "$(printf %99999s | tr ' ' M)"] {
        capped(&sandbox, &format!("rankshim --max-log={size} t true")).exits(2).says("at least 1K");
    }
    sandbox.sh("mkdir logs; truncate -s 1T logs/huge.rankshim.json").exits(0);
    let report = sandbox.sh("ulimit -d 262144 -t 20; rankshim --report logs --baseline logs");
    report.exits(1).prints("over the limit of 64 MiB");
}
