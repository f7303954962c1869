//! However a run ends, nothing of it survives. `ROUNDS=20` repeats the matrix.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{Sandbox, await_that, finish, signal};

/// Descendants that are hard to catch: in another session, orphaned, deaf to signals, stopped.
const ESCAPEES: &str = "
setsid sh -c 'trap \"\" TERM INT HUP QUIT; touch ready.0; exec sleep 1000' &
(sh -c 'touch ready.1; kill -STOP $$' &)
until [ -e ready.0 ] && [ -e ready.1 ]; do sleep 0.01; done
";

#[derive(Clone, Copy, Debug)]
enum Ending {
    Exit(i32),
    Timeout,
    Signal(Signal),
    KillGroup,
    KillWatchdog,
    ParentDies,
}

const ENDINGS: [Ending; 11] = [
    Ending::Exit(0),
    Ending::Exit(3),
    Ending::Timeout,
    Ending::Signal(Signal::INT),
    Ending::Signal(Signal::TERM),
    Ending::Signal(Signal::HUP),
    Ending::Signal(Signal::QUIT),
    Ending::Signal(Signal::KILL),
    Ending::KillGroup,
    Ending::KillWatchdog,
    Ending::ParentDies,
];

fn leaves_no_survivor(sandbox: &Sandbox, command: impl Fn(Ending) -> String) {
    let rounds = std::env::var("ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for ending in ENDINGS.into_iter().cycle().take(rounds * ENDINGS.len()) {
        sandbox.sh("rm -f ready.*").exits(0);
        let line = format!("rankshim --kill-after 0.5 t {}", command(ending));
        let script = if matches!(ending, Ending::ParentDies) {
            format!("{line}; true")
        } else {
            format!("exec {line}")
        };
        let child = sandbox.command("sh").args(["-c", &script]).process_group(0).spawn().unwrap();
        if !matches!(ending, Ending::Exit(_)) {
            sandbox.await_file("ready.0");
            sandbox.await_file("ready.1");
        }
        let front = Pid::from_child(&child);
        match ending {
            Ending::Exit(_) => {}
            Ending::Timeout => signal(&child, Signal::VTALARM),
            Ending::Signal(which) => signal(&child, which),
            Ending::KillGroup => kill_process_group(front, Signal::KILL).unwrap(),
            Ending::ParentDies => signal(&child, Signal::KILL),
            Ending::KillWatchdog => {
                let is_watchdog = |(pid, command): &(Pid, String)| {
                    *pid != front && command.starts_with("rankshim")
                };
                kill_process(
                    sandbox.survivors().into_iter().find(is_watchdog).unwrap().0,
                    Signal::KILL,
                )
                .unwrap();
            }
        }
        let ran = finish(child);
        let (ran, verdict) = match ending {
            Ending::Exit(0) => (ran.exits(0), "passed"),
            Ending::Exit(code) => (ran.exits(code), "failed"),
            Ending::Timeout => (ran.exits(124), "timeout"),
            Ending::Signal(Signal::KILL) | Ending::KillGroup => {
                (ran.dies_of(Signal::KILL), "running")
            }
            Ending::Signal(which) => (ran.dies_of(which), "cancelled"),
            Ending::KillWatchdog => (ran.exits(2), "error"),
            Ending::ParentDies => (ran.says("cancelled by SIGHUP"), "cancelled"),
        };
        // The watchdog holds our pipes, so by now it has swept, though it may not have quite left.
        let mut survivors = sandbox.survivors();
        survivors.retain(|(_, command)| !command.starts_with("rankshim") && !command.is_empty());
        assert_eq!(survivors, [], "after {ending:?}: {}", ran.err);
        await_that("the watchdog's exit", || sandbox.survivors().is_empty());
        assert_eq!(sandbox.verdict("t"), verdict, "after {ending:?}: {}", ran.err);
    }
}

#[test]
fn of_a_plain_process_tree() {
    let sandbox = Sandbox::new();
    sandbox.script("tree", &format!("{ESCAPEES}[ -z \"$1\" ] || exit $1\nsleep 1000"));
    leaves_no_survivor(&sandbox, |ending| match ending {
        Ending::Exit(code) => format!("./tree {code}"),
        _ => "./tree".into(),
    });
}

fn of_an_mpi_job(mpi: &str) {
    let sandbox = Sandbox::new();
    sandbox.build_barrier(mpi);
    sandbox.script("rank", "setsid sleep 1000 <&- >/dev/null 2>&1 3>&- &\nexec ./barrier $1");
    leaves_no_survivor(&sandbox, |ending| match ending {
        // Hydra waits for whatever holds a rank's descriptors, so it gets no stray here.
        Ending::Exit(code) => {
            format!("mpirun.{mpi} -n 2 ./barrier {}", if code == 0 { "" } else { "fail" })
        }
        _ => format!("mpirun.{mpi} -n 2 ./rank hang"),
    });
}

#[test]
fn of_an_open_mpi_job() {
    of_an_mpi_job("openmpi");
}

#[test]
fn of_an_mpich_job() {
    of_an_mpi_job("mpich");
}

#[test]
fn what_a_test_leaves_behind_is_named_and_does_not_get_the_whole_grace() {
    let sandbox = Sandbox::new();
    sandbox.script("tree", ESCAPEES);
    sandbox.run("--kill-after 1h t ./tree").exits(0).says("left behind").says("sleep 1000");
}

#[test]
fn a_launcher_gets_one_signal_and_its_exit_code_does_not_undo_the_cancellation() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "bin/mpirun",
        "trap 'echo got >> signals' TERM; touch ready\nuntil [ -e go ]; do sleep 0.01; done",
    );
    let child = sandbox.start("--kill-after 1h t mpirun -n 2 a");
    sandbox.await_file("ready");
    signal(&child, Signal::TERM);
    sandbox.await_file("signals");
    signal(&child, Signal::TERM);
    sandbox.sh("sleep 0.2; touch go");
    finish(child).dies_of(Signal::TERM);
    assert_eq!(sandbox.read("signals"), "got\n");
}

#[test]
fn a_child_from_before_rankshim_is_not_touched() {
    let sandbox = Sandbox::new();
    let kills_watchdog = "sh -c 'kill -KILL $PPID; sleep 1000'";
    sandbox.sh(&format!("sleep 999 >/dev/null 2>&1 & exec rankshim t {kills_watchdog}")).exits(2);
    assert_eq!(
        sandbox.survivors().into_iter().map(|(_, command)| command).collect::<Vec<_>>(),
        ["sleep\x00999\0"]
    );
}

#[test]
fn kept_children_live_on_and_can_still_write() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "serve",
        "(until [ -e stop ]; do sleep 0.01; done; echo farewell; touch stopped) &\nexit $1",
    );
    sandbox.run("--keep-children t ./serve 1").exits(1);
    assert_eq!(sandbox.survivors(), []);
    sandbox.run("--keep-children t ./serve 0").exits(0);
    sandbox.write("stop", "");
    await_that("the server and its logger to end", || sandbox.survivors().is_empty());
    assert!(sandbox.has("stopped") && sandbox.read("t.log").ends_with("farewell\n"));
}

#[test]
fn the_end_of_the_spawning_thread_is_not_the_parents_death() {
    let sandbox = Sandbox::new();
    let holder = std::thread::scope(|scope| scope.spawn(|| sandbox.hold("t")).join().unwrap());
    crate::support::release(holder);
}

#[test]
fn under_nohup_the_test_outlives_its_parent() {
    let sandbox = Sandbox::new();
    sandbox.script("patient", "touch ready; until [ -e go ]; do sleep 0.01; done");
    sandbox.sh("nohup rankshim t ./patient >/dev/null 2>&1 & until [ -e ready ]; do sleep 0.01; done; kill -HUP $!");
    sandbox.write("go", "");
    await_that("the run to end", || sandbox.survivors().is_empty());
    assert_eq!(sandbox.verdict("t"), "passed");
}

#[test]
fn a_scripts_own_kill_0_is_no_cancellation() {
    let sandbox = Sandbox::new();
    for (script, code, verdict) in [
        (r#"trap 'trap "" TERM; kill 0' EXIT; sleep 1000 &"#, 0, "passed"),
        (r#"trap 'trap "" TERM; kill 0' EXIT; sleep 1000 & exit 3"#, 3, "failed"),
        ("trap '' INT; kill -INT 0; sleep 1.5", 0, "passed"),
        // The sender may be gone before rankshim can look at it.
        ("trap '' TERM; (kill 0); exit 0", 0, "passed"),
    ] {
        sandbox.script("cleans_up", script);
        sandbox.sh("setsid -w rankshim t ./cleans_up").exits(code);
        assert_eq!(sandbox.verdict("t"), verdict, "{script}");
    }
}

#[test]
fn a_tests_end_does_not_hang_up_a_runner_that_has_a_stopped_process() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "runner",
        "sleep 1000 & kill -STOP $!
         is_stopped() { grep -q stopped /proc/$!/status; }
         until is_stopped; do sleep 0.01; done
         for _ in $(seq 50); do $1 rankshim t true; done; is_stopped && kill -KILL $!",
    );
    for container in ["", "unshare -rpf --mount-proc"] {
        sandbox.sh(&format!("setsid -w ./runner '{container}'")).exits(0);
        assert_eq!(sandbox.verdict("t"), "passed");
    }
}

#[test]
fn the_sessions_leader_may_be_outside_our_container() {
    let sandbox = Sandbox::new();
    // `timeout` starts a process group inside it.
    sandbox.sh("unshare -rpf --mount-proc timeout 200 rankshim t sh -c 'exit 3'").exits(3);
    assert_eq!(sandbox.verdict("t"), "failed");
}

#[test]
fn a_quick_probe_is_not_missed_in_a_group_that_leads_its_session() {
    let sandbox = Sandbox::new();
    sandbox.sh("install -D /bin/true suite/test; cp /bin/true suite/rocshmem_info").exits(0);
    let runs = "for _ in $(seq 50); do setsid -w rankshim t suite/test; done";
    sandbox.sh(runs).exits(0).never_shows("timed out");
}

#[test]
fn a_sender_that_is_gone_at_once_still_cancels() {
    let sandbox = Sandbox::new();
    let holder = sandbox.hold("t");
    let front = Pid::from_child(&holder);
    signal(&holder, Signal::STOP);
    sandbox.sh(&format!("kill {front}")).exits(0);
    signal(&holder, Signal::CONT);
    await_that("the cancellation", || sandbox.verdict("t") == "cancelled");
    finish(holder).dies_of(Signal::TERM);
}

#[test]
fn a_signal_to_the_watchdog_cancels_too() {
    Sandbox::new().run("t sh -c 'while kill $PPID; do sleep 0.1; done'").dies_of(Signal::TERM);
}

#[test]
fn a_cancellation_during_a_probe_or_a_wait_for_one_is_recorded() {
    let sandbox = Sandbox::new();
    sandbox.script("suite/test", "touch ran");
    sandbox.script("suite/rocshmem_info", "touch probing; sleep 1000");
    let asking = sandbox.start("asks suite/test");
    sandbox.await_file("probing");
    let waiting = sandbox.start("waits suite/test");
    await_that("the second run to catch signals", || {
        let status = sandbox.read(format!("/proc/{}/status", waiting.id()));
        sandbox.has("waits.rankshim.json") && !status.contains("SigBlk:\t0000000000000000")
    });
    for (name, run) in [("waits", waiting), ("asks", asking)] {
        signal(&run, Signal::TERM);
        finish(run).dies_of(Signal::TERM);
        assert_eq!(sandbox.verdict(name), "cancelled");
    }
    assert!(!sandbox.has("ran") && sandbox.survivors().is_empty());
}
