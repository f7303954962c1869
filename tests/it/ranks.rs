//! Verdicts from ranks, and watchers that go unnoticed. `ROUNDS=200` repeats the table of endings.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{MPIS, PROJECT, Sandbox, await_that, finish, run_short, signal};

fn with_program(mpi: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("mpicc.{mpi} -o job {PROJECT}/tests/data/endings.c")).exits(0);
    sandbox
}

/// The first failure, without its host.
fn first_failure(sandbox: &Sandbox) -> Value {
    match &sandbox.record("t")["first_failure"] {
        Value::Null => Value::Null,
        first => json!([first["rank"], first["exit_code"], first["signal"]]),
    }
}

/// What the ranks do, the verdict, and the first failure. After `MPI_Abort` that may be unknown.
fn endings() -> [(&'static str, &'static str, Value); 14] {
    [
        ("ok", "passed", Value::Null),
        ("ok ok exit:3 ok", "failed", json!([2, 3, null])),
        ("ok ok signal:11 ok", "crashed", json!([2, null, 11])),
        ("ok signal:9 ok", "crashed", json!([1, null, 9])),
        ("ok after:5 ok", "failed", json!([1, 5, null])),
        ("ok exit:0 ok", "failed", json!([1, 0, null])),
        ("ok abort:0 ok", "failed", json!([1, 0, null])),
        ("ok abort:256 ok", "failed", json!([1, 0, null])),
        ("ok abort:6 ok", "failed", json!([1, 6, null])),
        ("after:77 late:1 ok", "failed", json!([1, 1, null])),
        ("exit:77 abort:1 ok", "failed", json!([1, 1, null])),
        ("after:77 ok", "skipped", Value::Null),
        ("exit:77 ok", "skipped", Value::Null),
        ("ok abort:77 ok", "skipped", Value::Null),
    ]
}

fn each_ending_names_its_rank(mpi: &str) {
    let sandbox = with_program(mpi);
    let rounds = std::env::var("ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for (actions, verdict, first) in endings().iter().cycle().take(rounds * endings().len()) {
        let ran = sandbox.run(&format!("--skip-on-exit 77 t mpirun.{mpi} -n 3 ./job {actions}"));
        assert_eq!(sandbox.verdict("t"), *verdict, "{actions}: {}", ran.err);
        let found = first_failure(&sandbox);
        assert!(
            found == *first || (found.is_null() && actions.contains("abort")),
            "{actions}: {}",
            ran.err
        );
        match (*verdict, first[1].as_i64()) {
            ("passed", _) => ran.exits(0),
            ("skipped", _) => ran.exits(125),
            ("crashed", _) => {
                ran.dies_of(Signal::from_named_raw(first[2].as_i64().unwrap() as i32).unwrap())
            }
            (_, Some(code @ 1..)) if !found.is_null() => ran.exits(code as i32),
            _ => {
                assert!(!matches!(ran.code, None | Some(0 | 125)), "{actions}: {ran:?}");
                ran
            }
        };
    }
}

#[test]
fn endings_under_open_mpi() {
    each_ending_names_its_rank("openmpi");
}

#[test]
fn endings_under_mpich() {
    each_ending_names_its_rank("mpich");
}

#[test]
fn the_closing_line_tells_the_first_rank_from_those_that_were_ended() {
    for mpi in MPIS {
        let sandbox = with_program(mpi);
        let host = sandbox.sh("uname -n").out;
        let host = host.trim();
        let line =
            format!("rank 2 on {host} was killed by SIGSEGV; the launcher then ended ranks 0-1,3");
        sandbox
            .run(&format!("t mpirun.{mpi} -n 4 ./job ok ok signal:11 ok"))
            .says(&format!("rankshim: {line}\n"));
        assert_eq!(sandbox.record("t")["first_failure"]["host"], host);
        assert_eq!(sandbox.record("t")["ranks_heard"], 4);
        sandbox.run("--report .").exits(1).prints(&line);
        sandbox.sh("ls -A tmp").never_shows("rankshim");
    }
}

#[test]
fn a_test_that_ends_its_job_on_purpose_is_told_of_the_rule() {
    for mpi in MPIS {
        let mut sandbox = with_program(mpi);
        let line = format!("t mpirun.{mpi} -n 2 ./job ok abort:0");
        sandbox.run(&line).says("watch_ranks = false");
        sandbox.run(&format!("--no-watch-ranks {line}")).exits(0);
        sandbox.rules("[[rule]]\nwatch_ranks = false");
        sandbox.run(&line).exits(0);
        assert!(sandbox.record("t").get("ranks_heard").is_none());
    }
}

#[test]
fn an_option_that_ignores_exit_codes_hides_no_failure() {
    let sandbox = with_program("openmpi");
    let launch = "mpirun.openmpi --mca orte_abort_on_non_zero_status 0 -n 2 ./job ok after:4";
    sandbox.sh(launch).exits(0);
    sandbox.run(&format!("t {launch}")).exits(4);
}

#[test]
fn a_timeout_names_a_rank_that_had_failed() {
    let sandbox = Sandbox::new();
    sandbox.script("rank", "[ $PMI_RANK = 0 ] || { echo $PPID > watcher; exit 3; }; sleep 1000");
    let run = sandbox.start("t mpirun.mpich -n 2 ./rank");
    await_that("rank 1 to be gone", || {
        sandbox.has("watcher")
            && sandbox.sh("test -s watcher -a ! -e /proc/$(cat watcher)/fd/0").code == Some(0)
    });
    signal(&run, Signal::VTALARM);
    finish(run).exits(124).says("; before that, rank 1 on ");
    assert_eq!(first_failure(&sandbox), json!([1, 3, null]));
}

#[test]
fn an_out_of_memory_kill_is_named_where_the_cgroup_shows_one() {
    let sandbox = Sandbox::new();
    // The kernel's files are stand-ins.
    sandbox.write("root/proc/self/cgroup", "0::/job\n");
    let events = "root/sys/fs/cgroup/job/memory.events";
    sandbox.write(events, "oom 0\noom_kill 4\n");
    sandbox
        .run("t mpirun.openmpi -n 1 sh -c 'kill -9 $$'")
        .dies_of(Signal::KILL)
        .never_shows("memory");
    let script = format!("echo oom_kill 5 > {events}; kill -9 $$");
    sandbox
        .run(&format!("t mpirun.openmpi -n 1 sh -c '{script}'"))
        .says("ran out of memory and was killed by SIGKILL");
}

#[test]
fn ranks_that_are_never_heard_from_are_judged_by_the_launcher() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/mpirun", "exit $CODE");
    sandbox.run("CODE=0 t mpirun -n 2 true").exits(0);
    let record = sandbox.record("t");
    assert!(record["reason"].as_str().unwrap().starts_with("no rank was heard from"), "{record}");
    assert_eq!(record["ranks_heard"], 0);
    sandbox.run("CODE=3 t mpirun -n 2 true").exits(3);
    sandbox.run("CODE=77 --skip-on-exit 77 t mpirun -n 2 true").exits(125);
}

/// Writes what it can see of itself to a file for its rank.
const OBSERVER: &str = r#"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    char script[999];
    snprintf(script, sizeof script,
        "p=/proc/%d; exec > $SANDBOX/../seen.$RUN.$PMI_RANK$OMPI_COMM_WORLD_RANK; tr '\\0' '|' < $p/cmdline; "
        "readlink $p/exe $p/cwd; readlink $p/fd/[012] | tr -d 0-9; ls $p/fd | wc -l; "
        "grep -E '^(Cpus_allowed:|SigIgn|Umask)' $p/status; echo blocked %d; "
        "tr '\\0' '\\n' < $p/environ | grep -E '^(OMPI_COMMAND|OMPI_ARGV|PATH|A|RANKSHIM.*)=' | sort",
        getpid(), siggetmask());
    return system(script) != 0;
}"#;

#[test]
fn a_rank_sees_what_it_would_see_bare() {
    let sandbox = Sandbox::new();
    sandbox.write("observer.c", OBSERVER);
    let places = "mkdir sub far; cp bin/on_path here; cp here sub/below; cp here far/away";
    sandbox.sh(&format!("cc -w -o bin/on_path observer.c; {places}")).exits(0);
    for (mpi, parts) in [
        ("openmpi", "-n 1 on_path 'a b' '' : -n 1 -x A=b here : -n 1 -wdir sub ./below -n"),
        ("openmpi", "-n 2 --bind-to core --path far away"),
        ("mpich", "-n 1 on_path 'a b' '' : -n 1 -env A b ./here : -n 1 -wdir sub ./below -n"),
        ("mpich", "-n 2 -bind-to core env A=c on_path"),
    ] {
        let launch = format!("env --ignore-signal=USR2 mpirun.{mpi} {parts}");
        let script =
            format!("set -e; rm -f seen.*; RUN=bare {launch}; RUN=watched rankshim t {launch}");
        let mut bash = sandbox.command("bash");
        bash.args(["-c", &script]);
        run_short(bash).exits(0).warns(0);
        let ranks = sandbox.record("t")["ranks_heard"].as_u64().unwrap();
        assert!(ranks >= 2, "{parts}");
        for rank in 0..ranks {
            let [bare, watched] =
                ["bare", "watched"].map(|run| sandbox.read(format!("seen.{run}.{rank}")));
            assert_eq!(watched, bare, "{mpi} {parts}");
        }
    }
}

#[test]
fn input_and_signals_reach_a_rank_once() {
    for mpi in MPIS {
        let sandbox = Sandbox::new();
        sandbox.script(
            "rank",
            "trap 'echo signal >> heard' USR1; read line; echo $line >> heard; touch ready\n\
             until [ -e done ]; do sleep 0.01; done; true",
        );
        let script = format!("echo input | rankshim t mpirun.{mpi} -n 1 ./rank");
        let run = sandbox.command("bash").args(["-c", &script]).spawn().unwrap();
        sandbox.await_file("ready");
        let is_launcher = |(_, words): &(_, String)| words.starts_with("mpirun");
        let (launcher, _) = sandbox.survivors().into_iter().find(is_launcher).unwrap();
        rustix::process::kill_process(launcher, Signal::USR1).unwrap();
        await_that("the signal", || sandbox.read("heard").contains("signal"));
        // Time enough for a wrong second signal to arrive.
        sandbox.sh("sleep 0.3; touch done");
        finish(run).exits(0);
        assert_eq!(sandbox.read("heard"), "input\nsignal\n");
    }
}
