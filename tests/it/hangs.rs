use rustix::process::Signal;

use crate::support::{MPIS, PROJECT, Ran, Sandbox, finish, signal};

/// Runs four ranks until all have started, and then lets the time be up.
fn time_out(sandbox: &Sandbox, line: &str) -> Ran {
    let child = sandbox.start(line);
    (0..4).for_each(|rank| sandbox.await_file(&format!("ready.{rank}")));
    // Let the others get from their `ready` file into the barrier.
    std::thread::sleep(std::time::Duration::from_millis(300));
    signal(&child, Signal::VTALARM);
    finish(child).exits(124)
}

#[test]
fn the_report_singles_out_the_rank_that_stays_away() {
    for mpi in MPIS {
        let sandbox = Sandbox::new();
        sandbox.build_barrier(mpi);
        let ran = time_out(&sandbox, &format!("t mpirun.{mpi} -n 4 ./barrier hang"));
        let ran = ran
            .says("  ranks 0-1,3: MPI_Barrier < main\n")
            .says("stay_away < main   <-- the odd one out");
        let row = ran.err.lines().find(|line| line.starts_with("  rank 2  pid")).unwrap();
        assert!(
            row.contains("sleeping") && row.contains("cpu ") && row.ends_with("./barrier hang"),
            "{row}"
        );
        assert!(sandbox.read("t.log").contains("  rank 2: "));
    }
}

#[test]
fn gdb_serves_where_eu_stack_does_not() {
    let sandbox = Sandbox::new();
    sandbox.build_barrier("openmpi");
    sandbox.script("bin/eu-stack", "exit 1");
    time_out(&sandbox, "t mpirun.openmpi -n 4 ./barrier hang")
        .says("ranks 0-1,3: MPI_Barrier")
        .says("stay_away");
}

#[test]
fn ranks_that_have_gone_are_listed_and_a_hung_tool_is_not_waited_for() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/eu-stack", "sleep 1000");
    sandbox.script("rank", "case $PMI_RANK in 1|2) exec touch ready.$PMI_RANK;; esac; touch ready.$PMI_RANK; sleep 1000");
    time_out(&sandbox, "t mpirun.mpich -n 4 ./rank")
        .says("already gone: ranks 1-2 on ")
        .says(", with exit code 0\n")
        .says("did not answer in time");
    assert_eq!(sandbox.survivors(), []);
}

#[test]
fn the_launchers_own_timeout_is_a_timeout_with_a_report_before_it() {
    let sandbox = Sandbox::new();
    for line in [
        "t mpirun.openmpi --timeout 4 -n 2 sleep 1000",
        "MPIEXEC_TIMEOUT=4 t mpirun.mpich -n 2 sleep 1000",
    ] {
        sandbox
            .run(line)
            .exits(124)
            .says("1s until the launcher's own timeout")
            .says("rank 1  pid");
        assert_eq!(sandbox.verdict("t"), "timeout");
    }
}

#[test]
fn a_launcher_that_exits_zero_after_its_own_timeout_has_not_passed() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/mpiexec", "sleep $1; echo APPLICATION TIMED OUT");
    sandbox.run("MPIEXEC_TIMEOUT=1 t mpiexec 1.1").exits(124);
    sandbox.run("MPIEXEC_TIMEOUT=600 t mpiexec 0").exits(0);
}

#[test]
fn the_early_report_kills_nothing() {
    let sandbox = Sandbox::new();
    // The job ends while the stacks are still being taken.
    sandbox.script("bin/eu-stack", "touch asked; exec sleep 1000");
    sandbox.script("bin/mpirun", "PMI_RANK=0 sh -c 'until [ -e asked ]; do sleep 0.01; done'");
    sandbox.run("t mpirun --timeout 2 a").exits(0).says("until the launcher's own timeout");
}

#[test]
fn the_report_for_a_thousand_ranks_fits_on_a_screen() {
    let sandbox = Sandbox::new();
    // Some ranks have stacks and endings all their own.
    sandbox.script(
        "rank",
        "case $PMI_RANK in 9?) touch ready.$PMI_RANK; exit $PMI_RANK;; esac; exec ./stall",
    );
    crate::clusters::build_ranks(&sandbox);
    sandbox.script(
        "bin/eu-stack",
        "case $3 in *0) echo \"#0 0x1 call_$3\";; *) echo '#0 0x1 main';; esac",
    );
    sandbox.script(
        "bin/mpiexec",
        "shift 2; for rank in $(seq 0 999); do PMI_RANK=$rank PMI_SIZE=1000 \"$@\" & done
        for other in $(seq 50); do sleep 1000 & done; wait",
    );
    // So many processes must not starve the tests that run beside this one.
    let child = sandbox.start("t nice -n 5 mpiexec -n 1000 ./rank");
    (0..1000).for_each(|rank| sandbox.await_file(&format!("ready.{rank}")));
    signal(&child, Signal::VTALARM);
    let ran =
        finish(child).exits(124).says("  ranks 0-89,100-999  on ").says("already gone: rank 9");
    let report: Vec<_> = ran.err.lines().filter(|line| line.starts_with("  ")).collect();
    assert!(report.len() <= 22 && report.iter().all(|line| line.len() < 250), "{}", ran.err);
}

#[test]
fn sigterm_logs_the_roll_call_of_ranks_and_takes_no_stack() {
    let sandbox = Sandbox::new();
    crate::clusters::build_ranks(&sandbox);
    let child = sandbox.start("t mpirun.mpich -n 2 ./stall");
    crate::clusters::await_ranks(&sandbox, 2);
    signal(&child, Signal::TERM);
    finish(child).dies_of(Signal::TERM).never_shows("stacks");
    assert!(
        sandbox.read("t.log").contains("SIGTERM came before the end; still alive:\n  rank 0  pid")
    );

    let plain = sandbox.hold("plain");
    signal(&plain, Signal::TERM);
    finish(plain).never_shows("still alive");
}

fn build_waiter(sandbox: &Sandbox) {
    sandbox.sh(&format!("cc -O0 -pthread -o wait {PROJECT}/tests/it/hangs/wait.c")).exits(0);
}

/// Runs a rank for each of `waits`, in a job that passes after its early report unless that
/// interrupted one of them. The launcher is a stand-in, so that its limit never strikes.
fn pass_after_the_early_report(sandbox: &Sandbox, waits: &str) -> Ran {
    build_waiter(sandbox);
    let launcher = format!(
        "rank=0; for wait in {waits}; do PMI_RANK=$rank ./wait {waits} & ranks=\"$ranks $!\"; rank=$((rank + 1)); done
        until grep -qs innermost t.log; do sleep 0.05; done
        kill -USR1 $ranks; for rank in $ranks; do wait $rank || exit 1; done"
    );
    sandbox.script("bin/mpirun", &launcher);
    sandbox.run("t mpirun --timeout 24 ./wait").exits(0)
}

#[test]
fn the_early_report_leaves_alone_only_the_ranks_that_it_would_interrupt() {
    let waits = "epoll signal timed-recv timed-read write recv read thread-epoll";
    pass_after_the_early_report(&Sandbox::new(), waits)
        .says("rank 0: left alone, as taking its stack would interrupt epoll_wait\n")
        .says("rank 1: left alone, as taking its stack would interrupt sigtimedwait\n")
        .says("rank 2: left alone, as taking its stack would interrupt recv\n")
        .says("rank 3: left alone, as taking its stack would interrupt read\n")
        .says("rank 4: left alone, as taking its stack would interrupt write\n")
        .says("recv < wait_in < main\n")
        .says("read < wait_in < main\n")
        .says("pause < main\n");
}

#[test]
fn gdb_is_kept_from_a_rank_if_it_would_interrupt_any_thread() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/eu-stack", "exit 1");
    pass_after_the_early_report(&sandbox, "thread-epoll thread-read")
        .says("rank 0: left alone")
        .says("rank 1: ")
        .never_shows("rank 1: left alone");
}

#[test]
fn open_mpis_own_threads_do_not_cost_the_early_report_its_stacks() {
    let sandbox = Sandbox::new();
    sandbox.build_barrier("openmpi");
    sandbox.script("bin/eu-stack", "exit 1");
    // This limit gives gdb the longest time that a report allows, which it needs on a busy machine.
    let ran = sandbox.run("t mpirun.openmpi --timeout 48 -n 3 ./barrier hang").exits(124);
    ran.says("stay_away").never_shows("left alone");
}

#[test]
fn a_rank_that_was_left_alone_gives_its_stack_when_the_limit_strikes() {
    let sandbox = Sandbox::new();
    build_waiter(&sandbox);
    sandbox
        .run("t mpirun.openmpi --timeout 6 -n 1 ./wait epoll")
        .exits(124)
        .says("rank 0: left alone")
        .says("epoll_wait < wait_in < main");
    assert_eq!(sandbox.verdict("t"), "timeout");
}
