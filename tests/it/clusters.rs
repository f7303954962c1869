//! Real Hydra across simulated hosts. Each has its own name, processes and mounts, and all share a
//! private network that has only loopback. It needs root.

use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{PROJECT, RANKSHIM, Ran, Sandbox, await_that, finish, signal};

const MPIRUN: &str = "mpirun.mpich -launcher ssh -launcher-exec ./agent";
/// Ranks 0 and 1 are on node1, and ranks 2 and 3 on node2.
const FOUR_RANKS: &str = "-hosts node1:2,node2:2 -n 4";

/// Builds `./stall`, and `./litter COMMAND…`, which first leaves a daemon that ignores SIGTERM.
pub fn build_ranks(sandbox: &Sandbox) {
    sandbox.sh(&format!("cc -O0 -o stall {PROJECT}/tests/it/clusters/stall.c")).exits(0);
    sandbox.sh(&format!("install {PROJECT}/tests/it/clusters/litter .")).exits(0);
}

/// The ranks, their daemons, and their watchers and keepers.
pub fn remains(sandbox: &Sandbox) -> Vec<(Pid, String)> {
    let is_of_job = |command: &str| {
        command.starts_with("sleep\x001000")
            || command.contains("stall")
            || command.contains("--watch")
    };
    sandbox.survivors().into_iter().filter(|(_, command)| is_of_job(command)).collect()
}

pub fn await_ranks(sandbox: &Sandbox, count: usize) {
    (0..count).for_each(|rank| sandbox.await_file(&format!("ready.{rank}")));
    sandbox.sh("rm ready.*").exits(0);
}

#[track_caller]
pub fn assert_nothing_remains(sandbox: &Sandbox) {
    await_that("the job's processes to end", || remains(sandbox).is_empty());
    await_that("the roster to go", || sandbox.sh("find . -name '.rankshim-ranks*'").out.is_empty());
}

struct Cluster {
    sandbox: Sandbox,
    /// The first holds the namespaces of the host that rankshim runs on.
    hosts: Vec<Child>,
}

impl Cluster {
    fn start() -> Self {
        Self::with("true")
    }

    /// `setup` runs on node2 as it boots.
    fn with(setup: &str) -> Self {
        let sandbox = Sandbox::new();
        build_ranks(&sandbox);
        let host = format!("python3 {PROJECT}/tests/it/clusters/host.py");
        sandbox.script("agent", &format!("exec {host} call {} \"$@\"", sandbox.path("").display()));
        sandbox.write("hosts", "127.0.0.1 localhost head\n127.0.0.2 node1\n127.0.0.3 node2\n");
        let boot =
            format!("ip link set lo up && mount --bind hosts /etc/hosts && exec {host} serve head");
        let mut head = sandbox.command("unshare");
        let head = head.args(["--net", "--uts", "--mount", "sh", "-c", &boot]).spawn().unwrap();
        sandbox.await_file("head.socket");

        let mut cluster = Self { sandbox, hosts: vec![head] };
        for (name, setup) in [("node1", "true"), ("node2", setup)] {
            let apart = "unshare --pid --fork --kill-child --mount-proc --uts";
            let node =
                cluster.spawn(&format!("{apart} sh -c '{setup} && exec {host} serve {name}'"));
            cluster.hosts.push(node);
            cluster.sandbox.await_file(&format!("{name}.socket"));
        }
        cluster
    }

    /// Starts a command on the head node. Hydra needs an open stdin for a short job.
    fn spawn(&self, line: &str) -> Child {
        let mut command = self.sandbox.command("nsenter");
        command.arg(format!("--target={}", self.hosts[0].id()));
        command.args(["--net", "--uts", "--mount", "--wd"]).args(shlex::split(line).unwrap());
        command.stdin(Stdio::piped()).spawn().unwrap()
    }

    fn run(&self, line: &str) -> Ran {
        wait(self.spawn(line))
    }

    /// Runs four ranks that leave a daemon each, until rankshim gets `ending`.
    fn stall_until(&self, ending: Signal, flags: &str, placing: &str) -> Ran {
        let child =
            self.spawn(&format!("rankshim {flags} t {MPIRUN} {placing} ./litter ./stall 2"));
        await_ranks(&self.sandbox, 4);
        signal(&child, ending);
        wait(child)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for host in &mut self.hosts {
            let _ = (host.kill(), host.wait());
        }
    }
}

fn wait(mut child: Child) -> Ran {
    let _open = child.stdin.take();
    finish(child)
}

#[test]
fn the_hang_report_singles_out_a_remote_rank_and_nothing_survives_the_timeout() {
    let cluster = Cluster::start();
    // The head node's ranks are our own descendants too.
    for placing in [FOUR_RANKS, "-hosts head:2,node2:2 -n 4"] {
        let ran = cluster.stall_until(Signal::VTALARM, "", placing).exits(124);
        let ran = ran
            .says("  ranks 0-1,3: pause < wait_for_all < main\n")
            .says("  rank 2: pause < stay_away < main   <-- the odd one out (on node2)\n");
        let is_rank = |line: &&str| line.starts_with("  rank ") && line.ends_with("./stall 2");
        let rows: Vec<_> = ran.err.lines().filter(is_rank).collect();
        assert!(rows.len() == 4 && rows[2].contains(" on node2 "), "{}", ran.err);
        ran.says(" -n 4 ./litter ./stall 2\n").never_shows("--watch");
        assert_nothing_remains(&cluster.sandbox);
    }
}

#[test]
fn rank_logs_and_crash_stacks_cost_a_far_rank_neither_its_stack_nor_its_clean_up() {
    let cluster = Cluster::start();
    let flags = "--rank-logs --crash-stacks";
    cluster.stall_until(Signal::VTALARM, flags, FOUR_RANKS).says("  rank 2: pause < stay_away");
    assert_nothing_remains(&cluster.sandbox);

    // Hydra then kills the other ranks' whole groups.
    cluster.sandbox.script(
        "rank",
        "[ $PMI_RANK = 2 ] || exec ./stall
        for rank in 0 1 3; do until [ -e ready.$rank ]; do sleep 0.01; done; done
        echo last words; kill -SEGV $$",
    );
    let ran = cluster.run(&format!("rankshim {flags} t {MPIRUN} {FOUR_RANKS} ./litter ./rank"));
    ran.says("rank 2 on node2 was killed by SIGSEGV").says("got SIGSEGV");
    assert!(cluster.sandbox.read("t.rank2.log").contains("last words"));
    assert_nothing_remains(&cluster.sandbox);
}

#[test]
fn nothing_survives_a_cancellation_or_a_sigkill() {
    let cluster = Cluster::start();
    cluster.stall_until(Signal::TERM, "", FOUR_RANKS).dies_of(Signal::TERM).never_shows("stacks");
    assert!(cluster.sandbox.read("t.log").contains(" on node2 "));
    assert_nothing_remains(&cluster.sandbox);
    cluster.stall_until(Signal::KILL, "", FOUR_RANKS).dies_of(Signal::KILL);
    assert_nothing_remains(&cluster.sandbox);
}

#[test]
fn nothing_survives_the_death_of_rankshim_and_its_watchdog_at_once() {
    let cluster = Cluster::start();
    let child = cluster.spawn(&format!("rankshim t {MPIRUN} {FOUR_RANKS} ./litter ./stall"));
    await_ranks(&cluster.sandbox, 4);
    let mut both = cluster.sandbox.survivors();
    both.retain(|(_, command)| command.starts_with("rankshim\0t\0"));
    assert_eq!(both.len(), 2);
    for signal in [Signal::STOP, Signal::KILL] {
        both.iter().for_each(|(pid, _)| kill_process(*pid, signal).unwrap());
    }
    wait(child);
    await_that("the job's processes to end", || remains(&cluster.sandbox).is_empty());
}

#[test]
fn a_rank_that_its_launcher_failed_to_end_is_ended() {
    let cluster = Cluster::start();
    let launcher =
        "shift 4; ./agent node2 \"PMI_RANK=0 PMI_SIZE=1 $(printf '%q ' \"$@\")\" >/dev/null 2>&1 &
        until [ -e ready.0 ]; do sleep 0.01; done; exit 1";
    cluster.sandbox.write("launcher.bash", launcher);
    cluster.sandbox.script("bin/mpiexec", "exec bash launcher.bash \"$@\"");
    cluster.run("rankshim t mpiexec -n 1 -host node2 ./stall").exits(1);
    assert_nothing_remains(&cluster.sandbox);
}

#[test]
fn what_a_rank_leaves_lives_until_the_job_ends_and_longer_only_if_kept() {
    let cluster = Cluster::start();
    let (sandbox, job) = (&cluster.sandbox, format!("t {MPIRUN} -hosts node1,node2 -n 2 ./litter"));
    // Rank 1 needs the daemon of rank 0, well after that rank and its host's proxy have gone.
    let serve = "(for fd in {0..99}; do exec {fd}>&-; done; sleep 7; touch served) &";
    let be_served = "until [ -e served ]; do sleep 0.05; done";
    sandbox.write("serve", format!("if [ $PMI_RANK = 0 ]; then {serve} else {be_served}; fi"));
    cluster
        .run(&format!("rankshim --timeout 60 {job} bash serve"))
        .exits(0)
        .says("left behind: sleep 1000 (pid ")
        .says(" on node2)");
    assert_nothing_remains(sandbox);

    let fails = "sh -c 'exit $((PMI_RANK * 3))'";
    cluster
        .run(&format!("rankshim --keep-children {job} {fails}"))
        .exits(3)
        .says("rank 1 on node2");
    assert_nothing_remains(sandbox);

    cluster.run(&format!("rankshim --keep-children {job} true")).exits(0);
    let is_daemon = |(_, command): &(Pid, String)| command.starts_with("sleep");
    await_that("the keepers to go", || remains(sandbox).iter().all(is_daemon));
    assert_eq!(remains(sandbox).len(), 2);
}

#[test]
fn the_early_report_takes_a_far_ranks_stack_only_if_that_interrupts_nothing() {
    let cluster = Cluster::start();
    let sandbox = &cluster.sandbox;
    sandbox.sh(&format!("cc -O0 -pthread -o wait {PROJECT}/tests/it/hangs/wait.c")).exits(0);
    let job = format!("rankshim t {MPIRUN} -hosts node1,node2 -n 2 ./wait epoll read");
    cluster
        .run(&format!("env MPIEXEC_TIMEOUT=24 {job}"))
        .exits(124)
        .says("rank 0: left alone, as taking its stack would interrupt epoll_wait (on node1)\n")
        .says("read < wait_in < main (on node2)\n");
}

#[test]
fn a_host_that_has_stopped_answering_holds_up_neither_the_report_nor_the_end() {
    let cluster = Cluster::start();
    let child = cluster.spawn(&format!("rankshim t {MPIRUN} -hosts node1 -n 1 ./stall"));
    await_ranks(&cluster.sandbox, 1);
    let mut frozen = cluster.sandbox.survivors();
    frozen.retain(|(_, command)| command.starts_with(&format!("{RANKSHIM}\0--watch")));
    frozen.iter().for_each(|(pid, _)| kill_process(*pid, Signal::STOP).unwrap());
    signal(&child, Signal::VTALARM);
    wait(child).exits(124).says("  no answer from: rank 0 on node1\n");
    for (pid, _) in frozen {
        // The launcher has killed the watcher by now, but not the keeper.
        let _ = kill_process(pid, Signal::CONT);
    }
    assert_nothing_remains(&cluster.sandbox);
}

#[test]
fn a_rank_outlives_the_removal_of_the_roster() {
    let rank = "sh -c 'rm -r .rankshim-ranks.*; sleep 1'";
    Cluster::start().run(&format!("rankshim t {MPIRUN} -hosts node1 -n 1 {rank}")).exits(0);
}

#[test]
fn a_host_that_cannot_run_the_binary_runs_the_program_once_as_written() {
    let folder = std::path::Path::new(RANKSHIM).parent().unwrap().display();
    let replace_with =
        |text| format!("printf \"{text}\" > x; chmod +x x; mount --bind x {RANKSHIM}");
    let missing = format!("mount -t tmpfs none {folder}");
    let older = replace_with("#!/bin/sh\\necho unknown option >&2; exit 2");
    for setup in [missing, replace_with("\\177ELF\\002\\001\\001\\000"), older, replace_with("")] {
        let cluster = Cluster::with(&setup);
        cluster
            .sandbox
            .script("rank", "printf '[%s]' \"$@\" >> ran.$PMI_RANK; exit $((PMI_RANK * CODE))");
        let job =
            format!("rankshim t {MPIRUN} -hosts node1,node2 -n 2 ./rank '$(id) *' '' \"a'b\"");
        cluster.run(&format!("env CODE=0 {job}")).exits(0).never_shows("unknown option");
        for file in ["ran.0", "ran.1"] {
            assert_eq!(cluster.sandbox.read(file), "[$(id) *][][a'b]");
        }
        let reason = cluster.sandbox.record("t")["reason"].to_string();
        assert!(reason.contains("1 of 2 ranks were never heard from"), "{reason}");
        cluster.run(&format!("env CODE=3 {job}")).exits(3);
    }
}

#[test]
fn a_host_that_does_not_share_the_log_folder_is_judged_by_the_launcher_and_still_swept() {
    let cluster = Cluster::with("mkdir logs && mount -t tmpfs none logs");
    let job = format!("rankshim --log-dir logs t {MPIRUN} -hosts node1,node2 -n 2 ./litter");
    cluster.run(&format!("{job} sh -c 'exit $((PMI_RANK * 3))'")).exits(3);
    let reason = cluster.sandbox.record("logs/t")["reason"].to_string();
    assert!(reason.contains("never heard from, so the launcher's exit code stands"), "{reason}");
    assert_nothing_remains(&cluster.sandbox);

    cluster
        .stall_until(Signal::VTALARM, "--log-dir logs", FOUR_RANKS)
        .says("  never heard from: ranks 2-3\n")
        .says("  ranks 0-1: pause");
    assert_nothing_remains(&cluster.sandbox);
}

#[test]
fn far_ranks_are_watched_through_a_wrapper_that_splits_words() {
    let cluster = Cluster::start();
    cluster.sandbox.script("site/mpiexec", &format!("exec {MPIRUN} $*"));
    cluster.run("rankshim t site/mpiexec -hosts node1,node2 -n 2 true").exits(0);
    assert_eq!(cluster.sandbox.record("t")["ranks_heard"], 2);
}

#[test]
fn the_shell_before_a_far_watcher_leaves_no_trace_in_the_environment() {
    let cluster = Cluster::start();
    let odd = "'BASH_FUNC_module%%=() { a\\n\n}\n' a.b=é PWD=/elsewhere OLDPWD=/none IFS=x OPTIND=7 _=given";
    let variables = |shim: &str| {
        let ran =
            cluster.run(&format!("env {odd} {shim} {MPIRUN} -hosts node2 -n 1 env -0")).exits(0);
        let is_of_one_run =
            |entry: &&str| entry.starts_with("PMI_FD") || entry.starts_with("HYDI_");
        let entries = ran.out.split('\0').filter(|entry| !is_of_one_run(entry));
        entries.map(String::from).collect::<std::collections::BTreeSet<_>>()
    };
    let watched = variables("rankshim t");
    assert_eq!(cluster.sandbox.record("t")["reason"], serde_json::Value::Null);
    assert!(watched.contains("BASH_FUNC_module%%=() { a\\n\n}\n"), "{watched:#?}");
    assert_eq!(watched, variables("rankshim --no-watch-ranks t"));
}

#[test]
fn far_ranks_have_logs_and_crash_stacks() {
    let cluster = Cluster::start();
    let (sandbox, flags) = (&cluster.sandbox, "--rank-logs --crash-stacks");
    sandbox.script("crash", "echo rank $PMI_RANK; [ $PMI_RANK != 3 ] || kill -SEGV $$");
    let ran = cluster.run(&format!("rankshim {flags} t {MPIRUN} {FOUR_RANKS} ./crash"));
    ran.says("in rank 3 on node2, crash (pid").says("its stack").says("t.rank3.log:\n  rank 3\n");
    assert_nothing_remains(sandbox);
}

#[test]
fn far_ranks_tell_of_each_googletest_case() {
    let cluster = Cluster::start();
    cluster.sandbox.sh(&format!("c++ -o cases {PROJECT}/tests/data/cases.cc -lgtest")).exits(0);
    let job = format!("{MPIRUN} -hosts node1,node2 -n 2 ./cases --gtest_filter=*.Crashes:*All");
    cluster
        .run(&format!("rankshim --gtest t {job}"))
        .exits(1)
        .says("4 cases: 1 passed, 1 skipped, 1 failed, 1 crashed");
    assert_nothing_remains(&cluster.sandbox);
}
