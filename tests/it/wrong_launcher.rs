//! Programs that load one MPI, under the launcher of another.

use crate::support::Sandbox;

/// With a program for each MPI, called `./mpich` and `./openmpi`.
fn sandbox_with_programs() -> Sandbox {
    let sandbox = Sandbox::new();
    for mpi in ["mpich", "openmpi"] {
        sandbox.build_barrier(mpi);
        std::fs::rename(sandbox.path("barrier"), sandbox.path(mpi)).unwrap();
    }
    sandbox
}

fn is_refused(sandbox: &Sandbox, line: &str) -> bool {
    let shown = sandbox.with_flags("--explain --format json", line).exits(0).warns(0).json();
    let is_error = shown["action"] == "error";
    assert!(
        !is_error || shown["reason"].as_str().unwrap().starts_with("wrong launcher"),
        "{shown}"
    );
    is_error
}

/// `./indirect` loads `libwork.so` from `folder`, which in turn loads `mpi`.
fn build_indirect(sandbox: &Sandbox, folder: &str, mpi: &str) {
    sandbox.write("work.c", "#include <mpi.h>\nint work(void) { return MPI_Init(0, 0); }");
    sandbox.write("main.c", "int work(void);\nint main(void) { return work(); }");
    let library =
        format!("mkdir -p {folder}; mpicc.{mpi} -shared -fPIC -o {folder}/libwork.so work.c");
    let program = format!("cc -o indirect main.c -L{folder} -lwork -Wl,-rpath,'$ORIGIN/{folder}'");
    sandbox.sh(&format!("{library} && {{ test -e indirect || {program}; }}")).exits(0);
}

#[test]
fn it_is_an_error_that_is_neither_retried_nor_excused() {
    let mut sandbox = sandbox_with_programs();
    sandbox.rules("[[rule]]\nxfail = 'known'\nretries = 2");
    for (line, cause) in [
        ("t mpiexec.openmpi -n 2 ./mpich", "./mpich loads MPICH ("),
        ("t mpiexec.openmpi -n 2 ./mpich", "but mpiexec.openmpi is Open MPI's"),
        ("t mpiexec.hydra -n 2 ./openmpi", "./openmpi loads Open MPI ("),
    ] {
        sandbox.run(line).exits(2).says(cause).says("watch_ranks = false").never_shows("rank 0 of");
        let record = sandbox.record("t");
        assert!(record["verdict"] == "error" && record["attempts"] == 0, "{record}");
    }
}

#[test]
fn a_skip_stands_and_watch_ranks_turns_the_check_off() {
    let mut sandbox = sandbox_with_programs();
    let line = "t mpiexec.openmpi -n 2 ./mpich";
    sandbox.with_flags("--no-watch-ranks", line).exits(0).prints("rank 0 of 1");
    sandbox.with_flags("--gpus 1", line).exits(125);
    sandbox.rules("[[rule]]\nskip = 'not here'");
    sandbox.run(line).exits(125);
}

#[test]
fn it_is_found_behind_wrappers_in_any_part_and_by_the_launchers_file() {
    let sandbox = sandbox_with_programs();
    sandbox.sh("mkdir sub; cp mpich sub/moved; ln -s /usr/bin/mpiexec.hydra bin/mpiexec").exits(0);
    sandbox.script("own/mpirun", "exit 1");
    sandbox.script("own/ompi_info", "exit 1");
    for line in [
        "t timeout 9 mpirun.openmpi -n 2 env A=b nice valgrind -q ./mpich",
        "t mpirun.openmpi -n 1 ./openmpi : -n 1 -wdir sub nice ./moved",
        "t mpirun.openmpi -n 2 mpich",
        "t mpirun.openmpi -n 2 -path sub moved",
        "t mpiexec.hydra ./mpich : ./openmpi",
        "t mpiexec -n 2 ./openmpi",
        "t own/mpirun -n 2 ./mpich",
        "t sh -c 'set -e; cd sub && mpirun.openmpi -n 2 ./moved > out && cmp out gold'",
    ] {
        assert!(is_refused(&sandbox, line), "{line}");
    }
}

#[test]
fn the_right_launcher_runs_and_so_does_anything_in_doubt() {
    let sandbox = sandbox_with_programs();
    sandbox.script("openmpi-like/mpirun", "exit 1");
    sandbox.script("bin/nvshmrun.hydra", "exit 1");
    sandbox.script("wrapper", "touch ran");
    sandbox.write("tuned", "-x LD_LIBRARY_PATH=/other");
    sandbox
        .write("mark.c", "#include <stdio.h>\nint main(void) { return !fopen(\"ran\", \"w\"); }");
    sandbox.sh("cc -static -o static mark.c; head -c 200 mpich > cut; chmod +x cut").exits(0);
    for line in [
        "t mpirun.openmpi -n 2 ./openmpi",
        "t mpiexec.hydra -n 2 ./mpich",
        "t mpirun.openmpi -n 1 ./mpich",
        "t mpirun.openmpi ./mpich",
        "t srun -n 2 ./mpich",
        "t openmpi-like/mpirun -n 2 --oversubscribe ./mpich",
        "t nvshmrun.hydra -n 2 ./openmpi",
        "t mpirun.openmpi -n 2 ./wrapper ./mpich",
        "t mpirun.openmpi -n 2 ./static",
        "t mpirun.openmpi -n 2 ./cut",
        "t mpirun.openmpi -n 1 mpiexec.hydra -n 2 ./mpich",
        "t mpirun.openmpi -n 2 apptainer exec image ./mpich",
        "t mpirun.openmpi -n 1 true : -n 1 apptainer exec image ./mpich",
        "t conda run mpirun.openmpi -n 2 ./mpich",
        "t mpirun.openmpi -n 2 --tune tuned ./mpich",
        "t mpirun.openmpi -x LD_LIBRARY_PATH=/other -n 1 true : -n 1 ./mpich",
        "t mpirun.openmpi -n 2 -x I_MPI_PMI_LIBRARY=libpmix.so ./mpich",
        "t mpirun.openmpi -n 2 -x LD_PRELOAD=libpmix.so.2 ./mpich",
        "t mpirun.openmpi -n 2 -x LD_PRELOAD=libmpi.so.40 ./mpich",
        "t sh -c 'make && mpirun.openmpi -n 2 ./mpich'",
    ] {
        assert!(!is_refused(&sandbox, line), "{line}");
    }
    assert!(!sandbox.has("ran"));
}

#[test]
fn a_library_is_told_by_its_symbols_and_not_by_its_name() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", "int main(void) { return 0; }");
    for (source, under_open_mpi) in [
        ("int MPIR_Dup_fn;", true),
        ("int MPIR_Dup_fn, PMIx_Init;", false),
        ("int ompi_mpi_comm_world;", false),
        ("int of_neither;", false),
    ] {
        sandbox.write("mpi.c", source);
        let program = "cc -o a main.c -Wl,--no-as-needed $PWD/libmpi.so.12";
        sandbox.sh(&format!("cc -shared -o libmpi.so.12 mpi.c && {program}")).exits(0);
        assert_eq!(is_refused(&sandbox, "t mpirun.openmpi -n 2 ./a"), under_open_mpi, "{source}");
    }
}

#[test]
fn a_cached_answer_ends_with_a_new_program_library_or_search_path() {
    let mut sandbox = sandbox_with_programs();
    let line = "t mpirun.openmpi -n 2 ./openmpi";
    assert!(!is_refused(&sandbox, line));
    sandbox.sh("cp mpich openmpi").exits(0);
    assert!(is_refused(&sandbox, line));

    let line = "t mpirun.openmpi -n 2 ./indirect";
    for (mpi, is_wrong) in [("openmpi", false), ("mpich", true), ("openmpi", false)] {
        build_indirect(&sandbox, "lib", mpi);
        assert_eq!(is_refused(&sandbox, line), is_wrong, "{mpi}");
    }
    build_indirect(&sandbox, "other", "mpich");
    assert!(is_refused(&sandbox, &format!("LD_LIBRARY_PATH=other {line}")));
    assert!(is_refused(&sandbox, "t mpirun.openmpi -n 2 -x LD_LIBRARY_PATH=other ./indirect"));
    sandbox.rules("[[rule]]\nset_env = { LD_LIBRARY_PATH = 'other' }");
    assert!(is_refused(&sandbox, line));
}

#[test]
fn only_several_ranks_pay_for_the_check_and_it_needs_no_cache() {
    let mut sandbox = sandbox_with_programs();
    let entries = |sandbox: &Sandbox| std::fs::read_dir(sandbox.path("cache")).unwrap().count();
    sandbox.explain("t ./mpich");
    sandbox.explain("t mpirun.openmpi -n 1 ./mpich");
    assert_eq!(entries(&sandbox), 0);
    sandbox.explain("t mpirun.openmpi -n 2 ./openmpi");
    assert_eq!(entries(&sandbox), 1);
    sandbox.set("RANKSHIM_CACHE_DIR", "/dev/null/cache");
    assert!(is_refused(&sandbox, "t mpirun.openmpi -n 2 ./mpich"));
}
