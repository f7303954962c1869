//! A real Slurm with two nodes on loopback, with its own configuration and munge key. It needs root.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use crate::clusters::{assert_nothing_remains, build_ranks};
use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{PROJECT, Ran, Sandbox, await_that};

struct Cluster {
    sandbox: Sandbox,
    daemons: Vec<Child>,
}

impl Cluster {
    fn start() -> Self {
        let mut sandbox = Sandbox::on(EIGHT_GPUS);
        let home = sandbox.path("slurm").display().to_string();
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller_port, port1, port2] =
            listeners.map(|listener| listener.local_addr().unwrap().port());
        let user = sandbox.sh("id -un").out;
        let user = user.trim();
        sandbox.write(
            "slurm/slurm.conf",
            format!(
                "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={controller_port}\n\
                 SlurmUser={user}\nSlurmdUser={user}\nAuthInfo=socket={home}/munge\n\
                 StateSaveLocation={home}/state\nSlurmdSpoolDir={home}/spool/%n\nSlurmctldPidFile={home}/c.pid\n\
                 SlurmdPidFile={home}/%n.pid\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n\
                 MpiDefault=none\nMailProg=/bin/true\nSelectType=select/cons_tres\nGresTypes=gpu\n\
                 CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nSlurmdParameters=config_overrides\n\
                 NodeName=DEFAULT CPUs=8 Gres=gpu:2\n\
                 NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={port1}\n\
                 NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={port2}\n\
                 SchedulerParameters=bf_interval=1\n\
                 PartitionName=all Nodes=ALL Default=YES State=UP\n"
            ),
        );
        // Any device files will do for Slurm to hand out.
        sandbox.write("slurm/gres.conf", "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n");
        sandbox.set("SLURM_CONF", format!("{home}/slurm.conf"));
        sandbox
            .sh("mkdir -p slurm/state slurm/spool/node{1,2}; umask 077; head -c 128 /dev/urandom > slurm/key")
            .exits(0);
        let daemon = |line: String| {
            let words = shlex::split(&line).unwrap();
            let mut command = sandbox.command(&words[0]);
            command
                .args(&words[1..])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect(&line)
        };
        let files =
            format!("--key-file {home}/key --pid-file {home}/m.pid --seed-file {home}/seed");
        let mut daemons =
            vec![daemon(format!("munged --foreground --force --socket {home}/munge {files}"))];
        sandbox.await_file("slurm/munge");
        let lines = ["slurmctld -D", "slurmd -D -N node1", "slurmd -D -N node2"];
        daemons.extend(lines.map(|line| daemon(line.into())));
        let cluster = Self { sandbox, daemons };
        await_that("idle nodes", || cluster.sandbox.sh("sinfo -h -o %t").out.trim() == "idle");
        cluster
    }

    /// Ranks 0 and 1 are on node1, and ranks 2 and 3 on node2.
    fn on_two_nodes(&self, script: &str) -> Ran {
        self.sandbox.write("job", script);
        self.sandbox.sh("salloc -Q -N 2 --ntasks-per-node 2 bash job")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for daemon in self.daemons.iter_mut().rev() {
            let _ = (daemon.kill(), daemon.wait());
        }
    }
}

#[test]
fn fit_steps_and_ranks_under_real_slurm() {
    let cluster = Cluster::start();
    let sandbox = &cluster.sandbox;
    let allocated = |script: &str| {
        sandbox.write("job", script);
        sandbox.sh("salloc -Q -n 4 --gpus 2 bash job")
    };

    // The fixture has eight GPUs, but the allocation has two.
    allocated("rankshim put_n4_w1_z1 srun -n 4 true")
        .exits(125)
        .says("only 2 GPUs available in the Slurm allocation");
    sandbox.write("rules.toml", "[[rule]]\nset_env = { NOTE = 'a,b' }");
    allocated(
        "rankshim --rules rules.toml put_n2_w1_z1 srun -n 2 --export=NONE /bin/printenv NOTE",
    )
    .exits(0)
    .prints_just("a,b\na,b");
    allocated(
        "SLURM_EXPORT_ENV=NONE HIDDEN=1 rankshim --rules rules.toml t srun -n 1 /bin/sh -c 'echo $HIDDEN$NOTE'",
    )
    .prints_just("a,b");
    // With ALL, the caller's value beats the listed one, for Slurm and for us.
    allocated("ROCSHMEM_BACKEND=gda rankshim t srun -n 1 --export=ALL,ROCSHMEM_BACKEND=ro printenv ROCSHMEM_BACKEND")
        .prints_just("gda")
        .says("Backend: gda");
    allocated("rankshim t srun -n 64 true").exits(1).says("the launcher refused the job");
    allocated("srun -n 2 rankshim each true").exits(0);
    assert_eq!(sandbox.verdict("each.rank1"), "passed");
    // The shell of `srun --pty` is no rank, but the tasks of a step started from it are.
    sandbox.write("typed", "[ $SLURM_PROCID = 0 ] || exit 0\nrankshim alone true\nsrun --overlap -n 2 rankshim step true");
    allocated("script -qec 'srun --pty -n 2 bash typed' /dev/null").exits(0);
    assert_eq!([sandbox.verdict("alone"), sandbox.verdict("step.rank0")], ["passed"; 2]);

    sandbox.script("spin", "trap '' TERM INT; touch ready.$SLURM_PROCID; exec sleep 1000");
    for (signal, status) in [("VTALRM", 124), ("TERM", 143), ("INT", 130), ("KILL", 137)] {
        let script = format!(
            "rm -f ready.*; rankshim t srun -n 2 ./spin &
             until [ -e ready.0 ] && [ -e ready.1 ]; do sleep 0.01; done
             kill -{signal} $!; wait $!; status=$?
             for try in $(seq 600); do [ -z \"$(squeue -h -s)\" ] && exit $status; sleep 0.05; done"
        );
        allocated(&script).exits(status);
        await_that("the step's ranks to end", || {
            !sandbox.survivors().iter().any(|(_, command)| command.starts_with("sleep"))
        });
    }
}

#[test]
fn a_hang_on_another_node_is_reported_and_nothing_survives_it() {
    let cluster = Cluster::start();
    build_ranks(&cluster.sandbox);
    // The allocation is held, so that its end cannot be what cleans up.
    let stall_until = |signal: &str| {
        let ran = cluster.on_two_nodes(&format!(
            "rm -f ready.*; rankshim t srun ./litter ./stall 2 &
             for rank in 0 1 2 3; do until [ -e ready.$rank ]; do sleep 0.01; done; done
             kill -{signal} $!; wait $!; status=$?
             for try in $(seq 1200); do [ -z \"$(squeue -h -s)\" ] && exit $status; sleep 0.05; done"
        ));
        assert_nothing_remains(&cluster.sandbox);
        ran
    };
    stall_until("VTALRM")
        .exits(124)
        .says("  ranks 0-1,3: pause < wait_for_all < main\n")
        .says("  rank 2: pause < stay_away < main   <-- the odd one out (on node2)\n");
    stall_until("KILL").exits(137);
    cluster.on_two_nodes("rankshim t srun ./litter true").exits(0);
    assert_nothing_remains(&cluster.sandbox);
}

#[test]
fn verdicts_name_the_rank_and_its_node() {
    let cluster = Cluster::start();
    let sandbox = &cluster.sandbox;
    sandbox.script(
        "rank",
        "touch ready.$SLURM_PROCID; [ $SLURM_PROCID = 3 ] || exec sleep 1000
        for rank in 0 1 2; do until [ -e ready.$rank ]; do sleep 0.01; done; done; kill -SEGV $$",
    );
    cluster
        .on_two_nodes("rankshim t srun --kill-on-bad-exit ./rank")
        .exits(139)
        .says("rank 3 on node2 was killed by SIGSEGV; the launcher then ended ranks 0-2");
    sandbox
        .sh("rankshim t srun -n 2 -w node1 true : -n 1 -w node2 sh -c 'exit 3'")
        .exits(3)
        .says("rank 2 on node2 exited with code 3");

    // These act on the program itself, so no watcher stands before it.
    sandbox.write("programs", "0-3 /bin/sh -c 'cat /proc/$PPID/comm'\n");
    let parent = "/bin/sh -c 'cat /proc/$PPID/comm'";
    for line in ["--multi-prog programs".into(), format!("--bcast=$PWD/copy -N 1 -n 1 {parent}")] {
        let ran = cluster.on_two_nodes(&format!("rankshim t srun {line}"));
        ran.exits(0).prints("slurmstepd").never_shows("rankshim-rank");
    }
}

#[test]
fn a_task_sees_what_it_sees_bare() {
    let cluster = Cluster::start();
    let sandbox = &cluster.sandbox;
    sandbox.sh(&format!("mkdir sub; cc -o observe {PROJECT}/tests/it/clusters/observe.c")).exits(0);
    sandbox
        .sh("cp observe sub/observe; cp observe bin/on-path; cp observe on-path; cp observe sub/below")
        .exits(0);
    for line in [
        "./observe a 'b c'",
        "observe",
        "on-path",
        "sub/observe",
        "$PWD/observe",
        "--chdir sub below",
        "--chdir sub ../observe",
        "--export=NONE on-path",
        "--export=NONE observe",
        "--pty ./observe",
    ] {
        let seen = |shim: &str| {
            let step = format!("{shim} srun -N 1 -n 1 {line}");
            sandbox.write("step", &step);
            let script = if line.contains("--pty") {
                "script -qec 'bash step' /dev/null"
            } else {
                "echo typed | bash step"
            };
            let ran = cluster.on_two_nodes(&format!("rm -f seen; {script}"));
            (ran.code == Some(0), sandbox.sh("cat seen sub/seen; rm -f seen sub/seen").out)
        };
        let bare = seen("");

        assert!(bare.0 && bare.1.contains("word "), "{line}");
        assert_eq!(seen("rankshim t"), bare, "{line}");
    }
}

#[test]
fn a_pytest_suite_runs_on_both_nodes() {
    let cluster = Cluster::start();
    let tests = "import os\n\
        def test_passes(): pass\n\
        def test_fails(): assert os.environ['SLURMD_NODENAME'] == 'node1'\n\
        def test_dies(): os.environ['SLURM_PROCID'] == '3' and os.abort()\n\
        def test_last(): pass\n";
    cluster.sandbox.write("test_it.py", tests);
    let pytest = format!("{PROJECT}/.venv/bin/pytest -p no:randomly test_it.py");
    cluster
        .on_two_nodes(&format!("{pytest} --rankshim-ranks 4 --rankshim-launcher srun"))
        .exits(1)
        .prints("failed on ranks 2, 3 of 4")
        .prints("rank 3 died")
        .prints("2 failed, 2 passed");
}
