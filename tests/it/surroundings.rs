//! Unusual surroundings, and the contract's limits under a cap on memory and time.

use std::os::unix::process::CommandExt;

use crate::support::fixtures::{EIGHT_GPUS, probe_output};
use crate::support::{RANKSHIM, Ran, Sandbox, finish, release};

#[test]
fn the_test_inherits_nothing_of_ours() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    for probe in [
        "env",
        "ls /proc/self/fd",
        "grep -E '^Sig(Blk|Ign)' /proc/self/status",
        "cut -d' ' -f5,6 /proc/self/stat",
    ] {
        for prefix in ["env", "env --ignore-signal=PIPE,HUP --block-signal=USR2"] {
            let ran = sandbox.sh(&format!("{prefix} {probe} > bare; {prefix} rankshim put_n2_w1_z1 {probe} > wrapped; diff bare wrapped"));
            ran.exits(0);
        }
    }
    sandbox.sh("env --ignore-signal=CHLD rankshim t sh -c 'exit 3'").exits(3);
}

#[test]
fn a_test_may_signal_its_own_group() {
    Sandbox::new()
        .sh("setsid -w rankshim t sh -c 'trap : USR1 USR2; kill -USR1 0; kill -USR2 0'")
        .exits(0);
}

#[test]
fn closed_standard_streams_do_not_become_the_log() {
    let sandbox = Sandbox::new();
    sandbox.sh("rankshim t sh -c 'echo out; exit 3' <&- >&- 2>&-").exits(3);
    assert_eq!(sandbox.read("t.log").lines().skip(1).collect::<Vec<_>>(), ["out"]);
    assert_eq!(sandbox.verdict("t"), "failed");
}

#[test]
fn a_deleted_working_folder_costs_one_warning() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("mkdir gone; cd gone; rmdir ../gone; rankshim t /bin/echo fine")
        .exits(0)
        .warns(1)
        .prints_just("fine");
}

#[test]
fn it_runs_in_an_empty_environment() {
    let sandbox = Sandbox::new();
    finish(sandbox.shim("t echo fine").env_clear().spawn().unwrap())
        .exits(0)
        .warns(0)
        .prints_just("fine");
}

/// As root this switches to the user `nobody`; otherwise we are no privileged user already.
#[test]
fn an_ordinary_user_shares_leases_and_survives_a_read_only_cache() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    sandbox.script("suite/test", "echo $ROCR_VISIBLE_DEVICES");
    sandbox.script("suite/rocshmem_info", &format!("cat <<'END'\n{}END", probe_output(&["ipc"])));
    sandbox.sh(&format!("cp {RANKSHIM} shim; rmdir locks; mkdir logs; chmod -R a+rwX .; chmod a-w cache root/dev/dri/renderD136")).exits(0);
    let holder = sandbox.hold("--gpus 1 held");
    let mut command = sandbox.command(sandbox.path("shim"));
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let ran = finish(
        command.args(["--gpus", "1", "--log-dir", "logs", "t", "suite/test"]).spawn().unwrap(),
    );
    ran.exits(0).warns(1).says("cannot write the cache").says("Backend: ipc").prints_just("1");
    release(holder);
    let mut command = sandbox.command(sandbox.path("shim"));
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    finish(command.arg("--devices").spawn().unwrap())
        .prints("7 usable")
        .prints("renderD136 is not accessible");
}

#[test]
fn limits_are_refused_and_output_is_not_held_in_memory() {
    let sandbox = Sandbox::new();
    let capped =
        |script: &str| sandbox.sh(&format!("set -o pipefail; ulimit -d 49152 -t 120; {script}"));
    capped("rankshim --rules /dev/zero t true").exits(2).says("over the limit of 8 MiB");
    capped("truncate -s 1T huge; rankshim --matrix huge").exits(2).says("over the limit of 8 MiB");
    sandbox.write("deep.toml", format!("a = {}", "[".repeat(100_000)));
    capped("rankshim --rules deep.toml t true").exits(2).says("deep.toml:1:");
    sandbox.write("deep.json", format!("{{\"mca\": {}", "[".repeat(100_000)));
    capped("rankshim --matrix deep.json").exits(2).says("deep.json:1:");
    sandbox.write("huge.toml", "[[rule]]\nfail_on_output = '(\\w{500}){500}'");
    capped("rankshim --rules huge.toml t true").exits(2).says("huge.toml:2: bad regex");
    sandbox.write("watch.toml", "[[rule]]\nfail_on_output = 'needle \\d'");
    let flood = "sh -c 'head -c 200M /dev/zero; echo needle 1'";
    for flags in ["", "--quiet"] {
        capped(&format!("rankshim {flags} --rules watch.toml t {flood} | wc -c"))
            .exits(1)
            .prints_just("209715209");
    }
}

/// Shell code that gives what follows it a `/proc` of an outer namespace, of an inner one, or none.
/// The first process of a namespace would take the rest with it, so it is never rankshim.
const WRONG_PROCS: [&str; 3] =
    ["", "unshare -pf mount -t proc proc /proc", "mount -t tmpfs none /proc"];

/// Runs `script` beside a stranger, and checks that afterwards only the stranger is alive.
fn run_with_wrong_proc(sandbox: &Sandbox, setup: &str, script: &str) -> Ran {
    sandbox.script(
        "family",
        "sleeper() { sh -c \"$1; echo \\$\\$ >> pids; exec sleep 1000\"; }
        sleeper : & sleeper 'trap \"\" TERM' & (sleeper : &)
        setsid sh -c 'echo $$ >> pids; sleep 1000' &
        until [ $(wc -l < pids) = 4 ]; do sleep 0.01; done
        trap 'echo got TERM; exit' TERM; touch ready; [ $1 = stay ] && wait; true",
    );
    sandbox.script(
        "inside",
        &format!(
            "{setup}\nrm -f ready; : > pids; sleep 2000 & stranger=$!
            await() {{ until [ -e ready ]; do sleep 0.01; done; }}
            {script}\necho status $?
            for pid in $(cat pids); do kill -0 $pid 2> /dev/null && echo survivor; done
            kill $stranger; wait $stranger; [ $? = 143 ] && echo stranger lived"
        ),
    );
    sandbox.sh("unshare -Urmpf ./inside").prints("stranger lived").never_shows("survivor")
}

#[test]
fn a_wrong_proc_costs_one_warning_and_the_whole_test_still_ends() {
    let sandbox = Sandbox::new();
    let stop = |signal| {
        format!("rankshim --kill-after 1 t ./family stay & await; kill -{signal} $!; wait $!")
    };
    for setup in WRONG_PROCS {
        let run =
            |script: &str| run_with_wrong_proc(&sandbox, setup, script).warns(1).says("/proc is");
        run(&stop("TERM")).prints("got TERM").prints("status 143");
        run("rankshim t ./family leave").says("left behind").prints("status 0");
        let ran = run(&stop("VTALRM")).prints("got TERM").prints("status 124");
        let listed: Vec<_> =
            ran.err.lines().filter(|line| line.trim_start().starts_with("pid ")).collect();
        let is_ours =
            |row: &&str| ["family", "sleep 1000", "?"].iter().any(|word| row.contains(word));
        assert!(!listed.is_empty() && listed.iter().all(is_ours), "{}", ran.err);
    }
}

#[test]
fn an_outer_namespaces_proc_still_gives_the_report_our_own_ids() {
    let sandbox = Sandbox::new();
    let script = "rankshim --kill-after 0.1 t ./family stay & await; kill -VTALRM $!; wait $!";
    let ran = run_with_wrong_proc(&sandbox, "", script).never_shows("sleep 2000");
    for pid in sandbox.read("pids").lines() {
        let row = ran.err.lines().find(|line| line.contains(&format!("pid {pid} ")));
        assert!(row.is_some_and(|row| row.contains("sleep 1000")), "{}", ran.err);
    }
}
