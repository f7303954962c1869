//! Command lines are only explained here, never run.

mod inside;
mod watched;

use serde_json::{Value, json};

use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{Sandbox, finish};

#[test]
fn every_recorded_case_reads_right() {
    for line in include_str!("../data/launchers.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let sandbox = Sandbox::new();
        for (path, content) in case["files"].as_object().unwrap() {
            sandbox.write(path, text(content));
        }
        for path in case["executables"].as_array().unwrap() {
            sandbox.script(&text(path), "exit 1");
        }
        let mut command = sandbox.shim("--explain --format json case");
        command.args(case["argv"].as_array().unwrap().iter().map(text));
        command
            .envs(case["env"].as_object().unwrap().iter().map(|(name, value)| (name, text(value))));
        let shown = finish(command.spawn().unwrap()).exits(0).json();
        for key in ["executable", "ranks", "remote", "rank_env"] {
            assert_eq!(shown[key], case[key], "{key} of {}", case["id"]);
        }
        // Where the options fit two families, either label will do.
        assert!(
            shown["launcher"] == case["launcher"] || shown["launcher"] == "mpi",
            "{shown} for {}",
            case["id"]
        );
    }
}

#[test]
fn other_command_lines_read_right() {
    let sandbox = Sandbox::new();
    sandbox.write("saved", "\u{feff}# é\r\n\r\nlocalhost slots=2  \r127.0.0.1 slots=3");
    sandbox.write("ranks", "rank 0=localhost slot=0\nrank 1=elsewhere slot=0\n");
    let own_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    for (line, ranks, remote) in [
        ("t mpirun --hostfile saved a", json!(5), false),
        ("t mpiexec -n 1 a : -env A b -n 3 -hosts far b", json!(4), true),
        ("t mpirun --ppr 2:node -H localhost:8 a", json!(2), false),
        ("t mpirun -n 1 --mca orte_default_hostfile ranks a", json!(1), true),
        ("t mpirun -rf ranks a", json!(2), true),
        (&format!("t mpirun -H {own_name}:2,localhost a"), json!(3), false),
        ("t mpirun --from-the-future 7 -n 3 a", json!(3), false),
        ("t mpiexec -n 4 -d 8 a", json!(4), false),
        ("t mpirun -n 4 -s all a", json!(4), false),
        ("t mpirun -N 2 -H x,y,x a", json!(4), true),
        ("HOSTFILE=saved t mpirun -n 2 a", json!(2), false),
        ("HOSTFILE=ranks t mpirun -n 2 a", json!(2), true),
        ("HOSTFILE=ranks t a", json!(1), false),
        ("HYDRA_HOST_FILE=ranks t mpiexec.hydra -n 2 a", json!(2), true),
        ("SLURM_NNODES=3 'SLURM_TASKS_PER_NODE=4(x2),3' t mpirun a", json!(11), true),
        ("SLURM_NNODES=3 t mpirun -ppn 2 a", json!(6), true),
        ("t srun -lu -K1 --gres gpu:2 --ntasks=3 a", json!(3), true),
        ("t aprun -n8 a : -n 2 b", json!(10), true),
        ("t python3 -W ignore -m torch.distributed.run --nproc_per_node=2 a", json!(2), false),
        (
            "t timeout -s9 5 rocprofv3 --pmc X Y -- env - A=1 mpirun -n 2 stdbuf -oL a",
            json!(2),
            false,
        ),
        ("put_n4_w1_wf2 mpirun a", json!(4), false),
        ("put_n4_w1_z1 mpirun -n 2 a", json!(2), false),
        ("NUM_RANKS=64 gemm_n1024_k8 a", json!(1), false),
    ] {
        let shown = sandbox.explain(line);
        let read = (&shown["executable"], &shown["ranks"], &shown["remote"]);
        assert_eq!(read, (&json!("a"), &ranks, &json!(remote)), "{line}");
    }
}

/// A line with its executable, launcher, rank count and whether it is remote.
type Reading<'a> = (&'a str, Option<&'a str>, &'a str, Option<usize>, bool);

#[track_caller]
fn assert_read(sandbox: &Sandbox, lines: &[Reading]) {
    for (line, executable, launcher, ranks, remote) in lines {
        let shown = sandbox.explain(line);
        let read = json!([shown["executable"], shown["launcher"], shown["ranks"], shown["remote"]]);
        assert_eq!(read, json!([executable, launcher, ranks, remote]), "{line}");
    }
}

#[test]
fn an_unknown_option_takes_the_next_word_unless_that_is_the_program() {
    let sandbox = Sandbox::new();
    for program in ["a", "setup", "sub/b"] {
        sandbox.script(program, "exit 1");
    }
    for launcher in ["mpirun", "mpiexec.hydra", "srun", "flux run", "jsrun", "aprun", "lrun"] {
        for rest in [
            "--new-switch -n 3 ./a x",
            "-n 3 --new-switch ./a x",
            "-n 3 --new-switch ./a -n 5 ./setup",
            "-n 3 --new-switch nice -n 5 ./a",
            "-n 3 --new-option some/folder ./a",
            "--new-option word --other word -n 3 ./a",
            "--new-option -1 -n 3 ./a",
            "--new-option ./setup -n 3 ./a",
            "--new-option true -n 3 ./a",
            "-Y word -n 3 ./a",
        ] {
            let shown = sandbox.explain(&format!("t {launcher} {rest}"));
            let read = json!([shown["executable"], shown["ranks"]]);
            assert_eq!(read, json!(["./a", 3]), "{launcher} {rest}");
        }
    }
    #[rustfmt::skip]
    assert_read(&sandbox, &[
        ("t mpiexec --new word -genv A b -ppn 2 ./a", Some("./a"), "hydra", Some(2), false),
        ("t srun -D sub --new ./b x", Some("./b"), "srun", Some(1), true),
        ("t srun --new ./unbuilt", Some("./unbuilt"), "srun", Some(1), true),
        ("t torchrun --new train.py x", Some("train.py"), "torchrun", Some(1), false),
        ("t nsys profile --new ./a x", Some("./a"), "none", Some(1), false),
    ]);
}

#[test]
fn batch_systems_and_pythons_launchers_give_the_size() {
    let sandbox = Sandbox::new();
    sandbox.write("pe", "localhost 3 all.q UNDEFINED\n");
    sandbox.write("two", "x slots=4\ny slots=4\n");
    sandbox.write("config.yaml", "num_machines: 2\nnum_processes: 16\n");
    let a = Some("a");
    #[rustfmt::skip]
    assert_read(&sandbox, &[
        ("'LSB_MCPU_HOSTS=x 4 y 2' t mpirun a", a, "mpi", Some(6), true),
        ("'LSB_HOSTS=localhost localhost' t mpirun a", a, "mpi", Some(2), false),
        ("PE_HOSTFILE=pe t mpirun a", a, "mpi", Some(3), false),
        ("t mpiexec.hydra -machine two -n 2 a", a, "hydra", Some(2), true),
        ("t nvshmrun -n 4 -ppn 2 -hosts x,y a", a, "hydra", Some(4), true),
        ("t mpiexecjl --project=. -n 4 a", a, "mpi", Some(4), false),
        ("t lrun -N2 -T4 -M -gpu a", a, "lrun", Some(8), true),
        ("t lrun -T4 a", a, "lrun", None, true),
        ("t lrun -1 a", a, "lrun", Some(1), true),
        ("t ibrun -n 4 -o 4 task_affinity a", a, "ibrun", Some(4), true),
        ("SLURM_NTASKS=8 t ibrun a", a, "ibrun", Some(8), true),
        ("SLURM_NNODES=2 IBRUN_TASKS_PER_NODE=3 t ibrun a", a, "ibrun", Some(6), true),
        ("PET_NNODES=2 PET_NPROC_PER_NODE=8 t torchrun --nproc 2 a", a, "torchrun", Some(4), true),
        ("PET_NPROC_PER_NODE=auto t torchrun --stand a", a, "torchrun", None, false),
        ("t python -m torch.distributed.launch --use_env --nproc_per_node 4 a", a, "torchrun", Some(4), false),
        ("t uv run torchrun --nproc-per-node=4 a", a, "torchrun", Some(4), false),
        ("t deepspeed a", a, "deepspeed", None, false),
        ("t deepspeed --include localhost:1,3 a", a, "deepspeed", Some(2), false),
        ("t deepspeed -H two a", a, "deepspeed", Some(8), true),
        ("t deepspeed -H two --num_gpus=2 a", a, "deepspeed", Some(4), true),
        ("t deepspeed -H two -e y:1 a", a, "deepspeed", None, true),
        ("t accelerate launch a", a, "accelerate", None, false),
        ("t accelerate launch --multi_gpu --fp8_format x --num_processes 4 a", a, "accelerate", Some(4), false),
        ("t accelerate launch --config_file config.yaml a", a, "accelerate", Some(16), true),
        ("t accelerate config", Some("accelerate"), "none", Some(1), false),
        ("t horovodrun -np 4 --gloo -H localhost:4 a", a, "horovodrun", Some(4), false),
        ("t horovodrun -np 4 --host-discovery-script ./find a", a, "horovodrun", Some(4), true),
    ]);
}

#[test]
fn a_launcher_that_picks_gpus_by_number_is_judged_by_those() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    for launch in
        ["deepspeed -i localhost:2,3", "deepspeed --num_gpus 2", "accelerate launch --gpu_ids 2,3"]
    {
        let action =
            |gpus| sandbox.explain(&format!("--gpus {gpus} t {launch} a.py"))["action"].take();
        assert_eq!([action(2), action(3)], ["run", "skip"], "{launch}");
    }
}

#[test]
fn an_unreadable_hostfile_is_left_to_the_launcher() {
    let sandbox = Sandbox::new();
    sandbox.write("wide", b"\xff\xfel\0o\0");
    for (file, cause) in [("wide", "wide:1: not UTF-8"), ("absent", "cannot read absent")] {
        let ran = sandbox
            .run(&format!("--explain --format json t mpirun --hostfile {file} a"))
            .warns(1)
            .says(cause);
        assert_eq!(ran.json()["remote"], true);
    }
}

#[test]
fn set_env_reaches_remote_ranks_through_the_launchers_option() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nset_env = { K = 'v' }");
    sandbox.script("hydra/mpiexec.hydra", "exit 1");
    std::os::unix::fs::symlink("mpiexec.hydra", sandbox.path("hydra/mpiexec")).unwrap();
    for (given, expected) in [
        ("mpirun -H far a : -n 1 b", "mpirun -x K=v -H far a : -x K=v -n 1 b"),
        ("mpiexec -hosts far a", "mpiexec -genv K=v -hosts far a"),
        ("hydra/mpiexec -host far a", "hydra/mpiexec -genv K=v -host far a"),
        ("env -i A=1 a", "env -i K=v A=1 a"),
        ("mpirun -H far env -i a", "mpirun -H far env -i K=v a"),
        ("env -i mpirun -H far a", "env -i K=v mpirun -x K=v -H far a"),
        ("srun a", "srun --export=ALL,K=v a"),
        ("srun --export=NONE a", "srun --export=K=v a"),
        ("srun --export PATH a", "srun --export PATH,K=v a"),
        ("flux run a", "flux run --env K=v a"),
        ("jsrun a", "jsrun -E K=v a"),
        ("aprun a", "aprun -e K=v a"),
        ("srun --export none a", "srun --export K=v a"),
        ("env SLURM_EXPORT_ENV=NONE srun a", "env SLURM_EXPORT_ENV=NONE srun --export=K=v a"),
        (
            "env SLURM_EXPORT_ENV=A,B=c srun a",
            "env SLURM_EXPORT_ENV=A,B=c srun --export=A,B=c,K=v a",
        ),
        ("flux run --env=-* -- a", "flux run --env=-* --env K=v -- a"),
        (
            "mpirun -H far --mca mca_base_env_list A a",
            "mpirun -H far --mca mca_base_env_list A;K a",
        ),
        ("nvshmrun -hosts far a", "nvshmrun -genv K=v -hosts far a"),
        ("mpiexecjl -host far a", "mpiexecjl -host far env K=v a"),
        ("lrun -n 2 a", "lrun -n 2 env K=v a"),
        ("ibrun a", "ibrun env K=v a"),
        ("horovodrun -np 2 -H far:2 a", "horovodrun -np 2 -H far:2 a"),
        ("docker run image mpirun -n 2 a", "docker run --env K=v image mpirun -n 2 a"),
        ("srun apptainer exec -e image a", "srun apptainer exec -e image env K=v a"),
        ("sh -c 'srun a'", "sh -c 'srun a'"),
        ("mpirun -n 2 a", "mpirun -n 2 a"),
        ("mpirun -H far -x K=own a", "mpirun -H far -x K=own a"),
    ] {
        assert_eq!(
            sandbox.explain(&format!("t {given}"))["command"],
            json!(shlex::split(expected))
        );
    }
}

#[test]
fn flux_is_given_no_value_that_it_would_expand() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nset_env = { A = '$ORIGIN/lib', B = '{{id}}' }");
    let expected = json!(["flux", "run", "--env", "A=$$ORIGIN/lib", "--env", "B", "a"]);
    assert_eq!(sandbox.explain("t flux run a")["command"], expected);
}

#[test]
fn only_listings_pass_through() {
    let sandbox = Sandbox::new();
    sandbox.script("unit", "echo listed");
    for flag in ["--list-test-cases", "-dt-lts", "--list-tags", "--list_content=DOT"] {
        sandbox.run(&format!("--gpus 1 t ./unit {flag}")).exits(0).prints_just("listed");
    }
    for rest in ["-lr 0.1", "--list-test-cases=false", "-- --list_content"] {
        sandbox.run(&format!("--gpus 1 t ./unit {rest}")).exits(125);
    }
    sandbox.run("--gpus 2 t mpirun.mpich -n 1 ./unit --list-tests : -n 1 ./unit").exits(125);
}
