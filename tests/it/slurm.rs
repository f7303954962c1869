//! A real one-node Slurm on loopback, with its own configuration and munge key. It needs root.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{Sandbox, await_that};

struct Cluster {
    sandbox: Sandbox,
    daemons: Vec<Child>,
}

impl Cluster {
    fn start() -> Self {
        let mut sandbox = Sandbox::on(EIGHT_GPUS);
        let home = sandbox.path("slurm").display().to_string();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller_port, node_port] =
            listeners.map(|listener| listener.local_addr().unwrap().port());
        let user = sandbox.sh("id -un").out;
        let user = user.trim();
        sandbox.write(
            "slurm/slurm.conf",
            format!(
                "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={controller_port}\n\
                 SlurmdPort={node_port}\nSlurmUser={user}\nSlurmdUser={user}\nAuthInfo=socket={home}/munge\n\
                 StateSaveLocation={home}/state\nSlurmdSpoolDir={home}/spool\nSlurmctldPidFile={home}/c.pid\n\
                 SlurmdPidFile={home}/d.pid\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n\
                 MpiDefault=none\nMailProg=/bin/true\nSelectType=select/cons_tres\nGresTypes=gpu\n\
                 CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nSlurmdParameters=config_overrides\n\
                 NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:2\n\
                 PartitionName=all Nodes=ALL Default=YES State=UP\n"
            ),
        );
        // Any device files will do for Slurm to hand out.
        sandbox.write("slurm/gres.conf", "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n");
        sandbox.set("SLURM_CONF", format!("{home}/slurm.conf"));
        sandbox
            .sh("mkdir slurm/state slurm/spool; umask 077; head -c 128 /dev/urandom > slurm/key")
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
        daemons.extend([daemon("slurmctld -D".into()), daemon("slurmd -D -N localhost".into())]);
        let cluster = Self { sandbox, daemons };
        await_that("an idle node", || cluster.sandbox.sh("sinfo -h -o %t").out.trim() == "idle");
        cluster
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
