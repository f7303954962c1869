use rustix::process::{Signal, kill_process};

use super::{rank_script, run, with_crash_program};
use crate::support::{MPIS, Sandbox, await_that, finish, signal};

/// What follows the heading.
fn output_in(sandbox: &Sandbox, log: &str) -> String {
    sandbox.read(log).split_once('\n').unwrap().1.into()
}

fn rank_logs(sandbox: &Sandbox) -> String {
    sandbox.sh("echo t.rank[0-9]*").out.trim_end().into()
}

#[test]
fn each_rank_has_a_log_and_a_failure_shows_the_last_lines_of_the_first_to_fail() {
    for mpi in MPIS {
        let sandbox = Sandbox::new();
        rank_script(
            &sandbox,
            "echo out $rank; [ $rank = 1 ] || exit 0
             until grep -qs out t.rank0.log; do sleep .01; done; seq 100; printf FAILED; exit 3",
        );
        let ran = run(&sandbox, &format!("--rank-logs t mpirun.{mpi} -n 2 ./rank")).exits(3);
        let ran = ran.prints("out 1\n").prints("100\nFAILED").says("t.rank1.log:\n  82\n");
        ran.says("  100\n  FAILED\nrankshim: rank 1 on ");
        assert_eq!(output_in(&sandbox, "t.rank0.log"), "out 0\n");
        assert!(sandbox.read("t.log").ends_with("  100\n  FAILED\n"));
        let listed = ["t.rank0.log", "t.rank1.log"].map(|log| sandbox.path(log));
        assert_eq!(sandbox.record("t")["rank_logs"], serde_json::json!(listed));
    }
}

#[test]
fn the_launcher_gets_the_same_bytes_and_a_rank_the_same_kind_of_streams() {
    for mpi in MPIS {
        let sandbox = Sandbox::new();
        rank_script(
            &sandbox,
            r"for fd in 1 2; do [ -t $fd ] && echo terminal || echo pipe; done
              ls /proc/self/fd | wc -l; printf 'a\r\nb\n'; echo error >&2; seq 200000",
        );
        let launch = format!("--no-banner t mpirun.{mpi} -n 1 ./rank");
        let [plain, logged] =
            ["", "--rank-logs"].map(|flag| run(&sandbox, &format!("{flag} {launch}")).exits(0));
        assert!(plain.out == logged.out && plain.err == logged.err, "{}", &logged.out[..40]);
        assert_eq!(logged.out.starts_with("terminal"), mpi == "openmpi");
        assert!(output_in(&sandbox, "t.rank0.log").replace("error\n", "") == plain.out);
    }
}

#[test]
fn the_last_line_survives_hydras_kill_after_an_abort() {
    let sandbox = with_crash_program("mpich");
    for _ in 0..5 {
        run(&sandbox, "--rank-logs t mpirun.mpich -n 2 ./crash mpi_abort");
        assert!(sandbox.read("t.rank1.log").contains("last words\n"));
    }
}

#[test]
fn a_filter_that_outlives_its_rank_is_still_heard() {
    let sandbox = Sandbox::new();
    rank_script(&sandbox, "(while kill -0 $PPID 2>/dev/null; do sleep .01; done; echo late) &");
    for _ in 0..2 {
        run(&sandbox, "--rank-logs t mpirun.openmpi -n 1 ./rank").exits(0).prints("late");
        assert_eq!(output_in(&sandbox, "t.rank0.log"), "late\n");
    }
    assert_eq!(rank_logs(&sandbox), "t.rank0.log");
}

#[test]
fn reruns_and_retries_leave_only_the_last_attempts_logs_and_the_users_files() {
    let sandbox = Sandbox::new();
    sandbox.write("t.rank0.log", "golden\n");
    rank_script(&sandbox, "echo $1; seq 9999");
    run(&sandbox, "--rank-logs t mpirun.mpich -n 4 ./rank first").exits(0);
    sandbox.sh("echo note >>t.rank3.log").exits(0);
    run(&sandbox, "--rank-logs --max-log 4K t mpirun.mpich -n 2 ./rank second").exits(0);
    assert_eq!(rank_logs(&sandbox), "t.rank0.log t.rank0.rankshim.log t.rank1.log t.rank3.log");
    let limited = output_in(&sandbox, "t.rank1.log");
    assert!(limited.len() <= 4096 && limited.starts_with("second") && limited.ends_with("9999\n"));

    rank_script(&sandbox, "[ -e tried ] && exec echo again; echo once; touch tried; false");
    run(&sandbox, "--rank-logs --retries 1 t mpirun.mpich -n 1 ./rank")
        .exits(0)
        .never_shows("once");
    assert_eq!(rank_logs(&sandbox), "t.rank0.log t.rank0.rankshim.log t.rank3.log");
    assert_eq!(output_in(&sandbox, "t.rank0.rankshim.log"), "again\n");
    sandbox.run("t true").exits(0);
    assert_eq!(rank_logs(&sandbox), "t.rank0.log t.rank3.log");
    assert_eq!(sandbox.read("t.rank0.log"), "golden\n");
}

#[test]
fn the_logs_survive_any_end_of_the_run_and_the_next_run_clears_them() {
    for ending in ["timeout", "cancel", "kill", "kill all"] {
        let sandbox = Sandbox::new();
        rank_script(&sandbox, "echo waiting; exec sleep 999");
        let child = sandbox.start("--rank-logs t mpirun.mpich -n 2 ./rank");
        let is_logged = |log| sandbox.has(log) && sandbox.read(log).ends_with("waiting\n");
        await_that("both logs", || is_logged("t.rank0.log") && is_logged("t.rank1.log"));
        match ending {
            "timeout" => signal(&child, Signal::VTALARM),
            "cancel" => signal(&child, Signal::TERM),
            "kill" => signal(&child, Signal::KILL),
            _ => {
                for signal in [Signal::STOP, Signal::KILL] {
                    for (pid, _) in sandbox.survivors() {
                        let _ = kill_process(pid, signal);
                    }
                }
            }
        }
        finish(child);
        await_that("an end", || sandbox.survivors().is_empty());
        assert!(is_logged("t.rank0.log") && is_logged("t.rank1.log"), "{ending}");
        let is_listed = sandbox.record("t")["rank_logs"][1].is_string();
        assert_eq!(is_listed, !ending.starts_with("kill"), "{ending}");
        sandbox.sh("cp t.rank1.log t.rank1.old.log").exits(0);
        sandbox.run("t true").exits(0);
        assert_eq!(rank_logs(&sandbox), "t.rank1.old.log", "{ending}");
        sandbox.sh("ls -A").never_shows(".rankshim-ranks");
    }
}
