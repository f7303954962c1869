//! Programs and launchers inside containers, shell strings and wrappers that we do not know.

use serde_json::json;

use super::assert_read;
use crate::support::Sandbox;

#[test]
fn a_container_may_stand_on_either_side_of_the_launcher() {
    let a = Some("a");
    #[rustfmt::skip]
    assert_read(&Sandbox::new(), &[
        ("t apptainer exec --nv -B /x:/y i.sif mpirun -n 4 a", a, "mpi", Some(4), false),
        ("t srun -n 4 singularity -q exec --bind /x --rocm i.sif a", a, "srun", Some(4), true),
        ("t docker run --rm -it --gpus all -v /x:/y image mpirun -n 4 a", a, "mpi", Some(4), false),
        ("t podman exec -w /x box torchrun --nproc-per-node 4 a", a, "torchrun", Some(4), false),
        ("t srun -n 4 shifter --image=i a", a, "srun", Some(4), true),
        ("t enroot start --rw -m /x:/y box mpirun -n 4 a", a, "mpi", Some(4), false),
        ("t docker run image --flag", Some("docker"), "none", Some(1), false),
    ]);
}

#[test]
fn a_containers_program_need_not_exist_outside_it() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/apptainer", "exit 1");
    sandbox.run("t apptainer exec i.sif /only/inside").exits(1);
    assert_eq!(sandbox.verdict("t"), "failed");
}

#[test]
fn a_shell_string_gives_its_launchers_size_or_none() {
    let mut sandbox = Sandbox::new();
    sandbox.set("RUN", "srun -n 4");
    sandbox.set("NP", "4");
    sandbox.write("sub/hosts", "far slots=4");
    for (script, launcher, ranks, remote) in [
        ("mpiexec -n 4 ./a >out 2>&1 && ./compare out", "mpi", Some(4), false),
        ("A='x y' exec timeout 5 mpirun 2>/dev/null -n \"4\" a # srun", "mpi", Some(4), false),
        ("cd sub; if mpirun --hostfile hosts a | tee log; then :; fi", "mpi", Some(4), true),
        ("out=$(mpirun -n 4 a) && test \"$out\" = ')'", "mpi", Some(4), false),
        ("mpirun --version; mpirun -n 4 a; mpirun -n 4 b", "mpi", Some(4), false),
        ("$RUN a", "srun", Some(4), true),
        ("${MPI_HOME}/bin/mpirun -n $NP $BUILD/a", "mpi", Some(4), false),
        ("ulimit -c 0; exec \"$@\"", "srun", Some(4), true),
        ("sh -c 'mpirun -n 4 a'", "mpi", Some(4), false),
        ("ROCSHMEM_SLR_NP=4 a", "slr", Some(4), false),
        ("mpirun -n 2 a && mpirun -n 4 b", "mpi", None, false),
        ("mpirun -n 2 a & mpirun -n 2 b; wait", "mpi", None, false),
        ("for NP in 1 8; do mpirun -n $NP a; done", "mpi", None, false),
        ("mpirun -n $((NP * 2)) a", "mpi", None, false),
        ("srun $FLAGS a", "srun", None, true),
        ("$UNSET_LAUNCHER -n 4 a", "unknown", None, false),
        ("echo 4 | xargs -I N mpirun -n N a", "unknown", None, false),
        ("eval 'mpirun -n 4 a'", "unknown", None, false),
        ("a -n 4 > mpirun; echo \"it's $HOME\"", "none", Some(1), false),
    ] {
        let script = shlex::try_quote(script).unwrap();
        let line = format!("t bash -eo pipefail -c {script} name srun -n 4 a");
        assert_read(&sandbox, &[(&line, None, launcher, ranks, remote)]);
    }
}

#[test]
fn a_launcher_under_another_is_never_read_as_one_rank() {
    #[rustfmt::skip]
    assert_read(&Sandbox::new(), &[
        ("t srun -n 1 torchrun --nproc-per-node 4 a", Some("a"), "srun", Some(4), true),
        ("t srun -n 1 sh -c 'torchrun --nproc-per-node 4 a'", None, "srun", Some(4), true),
        ("t srun -n 2 torchrun --nproc-per-node 4 a", Some("a"), "srun", None, true),
    ]);
}

#[test]
fn rocshmems_program_is_found_and_probed_behind_any_binder() {
    let sandbox = Sandbox::new();
    let program = "b/rocshmem_functional_tests";
    for file in [program, "bind", "rocshmem/bind", "rocshmem_bind.sh"] {
        sandbox.script(file, "exit 1");
    }
    sandbox.script("b/rocshmem_info", "echo '# USE_RO : ON #'");
    for before in [
        "mpirun -n 2 ./bind",
        "mpirun -n 2 rocshmem/bind --cpus 0-3 --log rocshmem.txt --",
        "mpirun -n 2 bash rocshmem_bind.sh",
        "mpirun -n 2 hwloc-bind core:0 --",
        "./bind mpirun -n 2",
    ] {
        let shown = sandbox.explain(&format!("get_all {before} {program} -a 1"));
        let read = json!([shown["executable"], shown["ranks"], shown["action"]]);
        assert_eq!(read, json!([program, 2, "skip"]), "{before}");
    }
    // Neither a folder nor a missing file is the program.
    assert_eq!(sandbox.explain("t ./bind ./rocshmem b/rocshmem_absent")["executable"], "./bind");
}
