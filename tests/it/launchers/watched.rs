//! Which command lines get watchers, and what those lines become.

use std::ffi::OsString;

use rankshim::base::env::Env;
use rankshim::command::Command;

use crate::support::Sandbox;

fn sandbox_with_programs() -> Sandbox {
    let sandbox = Sandbox::new();
    for program in ["a", "sub/b"] {
        sandbox.script(program, "exit 0");
    }
    sandbox.write("app", "-n 2 ./a");
    sandbox.write("tolerant.conf", "mpi_ft_enable = true");
    sandbox
}

#[test]
fn the_usual_launchers_are_watched_even_if_told_to_ignore_exit_codes() {
    let sandbox = sandbox_with_programs();
    for line in [
        "t mpirun -n 2 ./a -s --bcast",
        "t mpirun.openmpi -n 2 --mca orte_abort_on_non_zero_status 0 ./a",
        "t mpirun.openmpi -n 2 --enable-recovery ./a",
        "t mpirun.openmpi -n 2 --with-ft no --max-restarts 0 ./a",
        "t mpirun.openmpi -n 2 --runtime-options error-nonzero-status=false ./a",
        "OMPI_MCA_mpi_ft_enable=1 t mpirun.openmpi -n 2 --mca mpi_ft_enable 0 ./a",
        "t mpirun.openmpi -n 1 ./a : -n 1 -wdir sub ./b",
        "t mpirun.openmpi -n 1 -wdir sub ./b : -n 1 -- ./a",
        "t mpirun.openmpi -n 1 -path sub b",
        "t mpirun.openmpi -n 2 gdb -batch -ex run --args ./a",
        "t mpiexec.hydra -n 2 -debug -print-all-exitcodes ./a",
        "t mpiexec.hydra -n 1 ./a : -n 1 -env PATH sub b",
        "t srun -n 2 -K0 --no-kill -s ./elsewhere",
        "t srun --of-a-plugin=x --and-a-flag -n 2 ./elsewhere argument",
    ] {
        let shown = sandbox.explain(line);
        assert!(shown["watches_ranks"] == true && shown["unwatched_reason"].is_null(), "{shown}");
    }
    sandbox.run("--explain t mpirun -n 2 ./a").prints("ranks watched   yes");
}

#[test]
fn watching_is_off_where_a_watcher_would_be_in_the_way_and_explain_says_why() {
    let sandbox = sandbox_with_programs();
    for (line, reason) in [
        ("t srun --bcast -n 2 ./a", "acts on the program"),
        ("t srun -n 1 ./a : --bcast=/x -n 1 ./a", "acts on the program"),
        ("SLURM_BCAST= t srun -n 2 ./a", "acts on the program"),
        ("t mpirun -n 2 --preload-binary ./a", "acts on the program"),
        ("t mpirun.openmpi -n 2 -s ./a", "acts on the program"),
        ("t mpirun -n 2 --mca orte_fork_agent valgrind ./a", "acts on the program"),
        ("t mpirun -n 2 --rtos donotlaunch,exec-agent=valgrind ./a", "acts on the program"),
        ("t mpirun -n 2 --timeout 9 --get-stack-traces ./a", "acts on the program"),
        ("t mpiexec.hydra -n 2 -gtool x ./a", "acts on the program"),
        ("t srun -n 2 --multi-prog app", "a file names"),
        ("t srun -n 1 ./a : -n 1 --multi app", "a file names"),
        ("t mpirun --app app", "a file names"),
        ("t mpiexec.hydra -configfile app", "a file names"),
        ("t mpirun -n 2 gdb ./a", "a debugger"),
        ("t gdb --args mpirun -n 2 ./a", "a debugger"),
        ("t mpirun -n 1 ./a : -n 1 env A=b gdb ./a", "a debugger"),
        ("t mpirun -n 2 --with-ft ulfm --mca x no ./a", "fault-tolerant"),
        ("t mpirun -n 2 --tune tolerant.conf ./a", "fault-tolerant"),
        ("OMPI_MCA_mpi_ft_enable=true t mpirun -n 2 ./a", "fault-tolerant"),
        ("t mpiexec.hydra -disable-auto-cleanup -n 2 ./a", "fault-tolerant"),
        ("t mpiexec.hydra -n 1 ./a : -env MPIR_CVAR_ENABLE_FT 1 ./a", "fault-tolerant"),
        ("t mpirun -n 2 --new ./a ./a", "unknown option"),
        ("t mpirun -n 1 ./a : -n 1 ./absent", "not found"),
        ("t mpirun -n 1 -wdir sub ./b : -n 1 ./b", "not found"),
        ("t mpirun -n 1 -path sub b : -n 1 ./a", "different folders"),
        ("t mpiexec.hydra -genv A b : -n 2 ./a", "has no program"),
        ("t mpiexec.hydra -n 2 ./a :", "has no program"),
        ("t sh -c 'mpirun -n 2 ./a'", "shell string"),
        ("t flux run -n 2 ./a", "needs watch_ranks = true"),
        ("t deepspeed ./a", "to Python"),
        ("--no-watch-ranks t mpirun -n 2 ./a", "watch_ranks is false"),
    ] {
        let shown = sandbox.explain(line);
        assert_eq!(shown["watches_ranks"], false, "{line}");
        assert!(shown["unwatched_reason"].as_str().unwrap().contains(reason), "{shown}");
    }
    sandbox.run("--explain t mpirun --app app").prints("ranks watched   no: a file names");
    sandbox.run("--explain --no-watch-ranks t ./a").never_shows("watched");
}

#[test]
fn a_request_watches_other_launchers_but_only_a_demand_a_fault_tolerant_job() {
    let mut sandbox = sandbox_with_programs();
    let lines = ["t flux run ./a", "t mpirun --with-ft ulfm ./a", "t srun --bcast ./a"];
    for (rule, watched) in
        [("rank_logs = true", [true, false, false]), ("watch_ranks = true", [true, true, false])]
    {
        sandbox.rules(format!("[[rule]]\n{rule}"));
        assert_eq!(lines.map(|line| sandbox.explain(line)["watches_ranks"] == true), watched);
    }
}

#[test]
fn a_program_that_only_a_rules_path_leads_to_is_watched() {
    let mut sandbox = sandbox_with_programs();
    sandbox.rules("[[rule]]\nset_env = { PATH = 'sub:/usr/bin' }");
    assert_eq!(sandbox.explain("t mpirun -n 2 b")["watches_ranks"], true);
}

/// `line` with the watcher `W`.
fn watched(sandbox: &Sandbox, line: &str) -> String {
    let mut env = Env::default();
    env.clear();
    env.enter(sandbox.path(""));
    let command = Command::read(line.split(' ').map(OsString::from).collect(), &env);
    let argv = command.argv_watched(&["W".into()], &[].into(), &env);
    argv.join(" ".as_ref()).into_string().unwrap()
}

#[test]
fn a_new_slurm_job_is_still_called_after_its_program() {
    let sandbox = Sandbox::new();
    assert_eq!(watched(&sandbox, "srun -J own sub/b"), "srun --job-name=b -J own W sub/b");
    assert_eq!(watched(&sandbox, "env SLURM_JOB_ID=1 srun b"), "env SLURM_JOB_ID=1 srun W b");
}

#[test]
fn torchruns_ranks_get_the_python_and_flags_that_they_get_bare() {
    let sandbox = Sandbox::new();
    for (folder, head) in [
        ("plain", "#!/venv/bin/python3.12 -s"),
        ("by-env", "#!/usr/bin/env python3"),
        ("long", "#!/bin/sh\n'''exec' \"/a b/python\" \"$0\" \"$@\"\n' '''"),
    ] {
        sandbox.write(&format!("{folder}/torchrun"), format!("{head}\nimport sys\n"));
    }
    for (line, wanted) in [
        ("plain/torchrun t.py -m", "plain/torchrun --no_python W /venv/bin/python3.12 -u t.py -m"),
        ("by-env/torchrun -m -- t", "by-env/torchrun --no_python -- W python3 -u -m t"),
        ("long/torchrun --module t", "long/torchrun --no_python W /a b/python -u -m t"),
        ("plain/torchrun --no-python t", "plain/torchrun --no-python W t"),
        ("env PET_NO_PYTHON=1 torchrun t", "env PET_NO_PYTHON=1 torchrun W t"),
        ("env PYTHON_EXEC=py torchrun t", "env PYTHON_EXEC=py torchrun --no_python W py -u t"),
        (
            "python3 -O -m torch.distributed.launch --use_env t",
            "python3 -O -m torch.distributed.launch --no_python --use_env W python3 -u t",
        ),
    ] {
        assert_eq!(watched(&sandbox, line), wanted);
    }
}

#[test]
fn torchrun_is_left_alone_where_its_ranks_would_start_differently() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nwatch_ranks = true");
    sandbox.script("bin/torchrun", "exec pyenv exec torchrun \"$@\"");
    assert_eq!(sandbox.explain("PYTHON_EXEC=py t torchrun t.py")["watches_ranks"], true);
    for (line, reason) in [
        ("t torchrun t.py", "set PYTHON_EXEC"),
        ("PYTHON_EXEC=py t torchrun --run-path t.py", "own workers"),
        ("PYTHON_EXEC=py t torchrun t.py -- x", "`--`"),
        ("PYTHON_EXEC=py PET_MODULE=1 t torchrun t", "PET_MODULE"),
        ("t python -m torch.distributed.launch t.py", "adds an argument"),
    ] {
        let shown = sandbox.explain(line);
        assert!(shown["unwatched_reason"].as_str().unwrap().contains(reason), "{shown}");
    }
}
