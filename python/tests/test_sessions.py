"""What happens to ranks before, between and after the tests."""

import os
import signal
import subprocess
import sys

import pytest


def test_pytest_timeouts_limit_is_the_cases_own(project):
    project.tests("""
        if "OMPI_COMM_WORLD_SIZE" in os.environ and not os.path.exists("notes"):
            time.sleep(4)
        pytestmark = pytest.mark.ranks(2)

        def test_after_a_slow_import(): note("imported")
        @pytest.mark.timeout(1, func_only=True)
        def test_hangs_by_its_mark(): time.sleep(1000)
        def test_fails(): assert False
        def test_hangs_by_the_option(): world().recv()
        @pytest.mark.timeout(60)
        def test_last(): assert world().allreduce(1) == 2
    """)
    result = project.run("--timeout=3")
    assert "still alive" in result.stdout.str()
    assert {name: record["reason"] for name, record in project.records().items()} == {
        "test_after_a_slow_import": None,
        "test_hangs_by_its_mark": "timed out after 1s",
        "test_fails": "assert False",
        "test_hangs_by_the_option": "timed out after 3s",
        "test_last": None,
    }


def test_an_interrupted_case_does_not_answer_for_the_next(project):
    project.pytester.makeconftest("""
        import os, signal, pytest
        signal.signal(signal.SIGUSR1, lambda *_: pytest.fail("interrupted"))
        os.environ.setdefault("PYTESTS_PID", str(os.getpid()))
    """)
    project.tests("""
        pytestmark = pytest.mark.ranks(1)

        def test_interrupted():
            os.kill(int(os.environ["PYTESTS_PID"]), signal.SIGUSR1)
            time.sleep(1000)
        def test_fails(): assert False
        def test_passes(): pass
    """)
    project.run().assert_outcomes(errors=1, failed=1, passed=1)
    assert project.verdicts() == {
        "test_interrupted": "cancelled",
        "test_fails": "failed",
        "test_passes": "passed",
    }


def test_ranks_that_die_between_tests_or_at_exit_leave_no_green_report(project):
    project.tests("""
        import atexit, threading

        @pytest.mark.ranks(1)
        def test_faults_late():
            note(os.getpid())
            def fault():
                while not os.path.exists("idle"):
                    time.sleep(0.01)
                os.abort()
            threading.Thread(target=fault).start()

        def test_meanwhile():
            open("idle", "w").close()
            while os.path.exists(f"/proc/{open('notes').read().strip()}"):
                time.sleep(0.01)

        @pytest.mark.ranks(1)
        def test_gets_new_ranks(): pass

        @pytest.mark.ranks(2)
        def test_aborts_at_exit(): atexit.register(os.abort)
    """)
    project.run().assert_outcomes(passed=4, errors=2)
    assert project.verdicts() == {
        "test_faults_late": "failed",
        "test_gets_new_ranks": "passed",
        "test_aborts_at_exit": "failed",
    }


def test_a_launch_that_never_comes_up_is_given_up(project):
    project.tests("@pytest.mark.xfail\n@pytest.mark.ranks(2)\ndef test_it(): pass")
    result = project.run("--rankshim-launcher=sh -c 'sleep 1000'", "-orankshim_start_timeout=1")
    result.assert_outcomes(failed=1)
    assert "could not be started: rankshim_start_timeout ran out after 1s" in result.stdout.str()


@pytest.mark.parametrize(("leavers", "code"), [([1], 1), ([0, 1], 0)])
def test_one_rank_cannot_end_the_session_as_a_success(project, leavers, code):
    project.tests(f"""
        @pytest.mark.ranks(2)
        def test_it():
            world().barrier()
            if world().rank in {leavers}:
                pytest.exit("enough", returncode=0)
    """)
    assert project.run().ret == code


@pytest.mark.parametrize("ending", ["ctrl-c", "kill", "kill under nohup"])
def test_no_rank_outlives_pytest(mpi_project, ending):
    mpi_project.tests("""
        @pytest.mark.ranks(2)
        def test_it():
            world().barrier()
            note("ready")
            world().recv()
    """)
    command = ["env", "--default-signal", sys.executable, "-m", "pytest"]
    if "nohup" in ending:
        command.insert(2, "nohup")
    with subprocess.Popen(command, start_new_session=True, stdout=subprocess.PIPE) as run:
        mpi_project.await_that((mpi_project.path / "notes").exists)
        if ending == "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)
            assert b"KeyboardInterrupt: in test_it.py::test_it" in run.communicate()[0]
            assert run.returncode == pytest.ExitCode.INTERRUPTED
        else:
            run.kill()
    mpi_project.await_that(lambda: not mpi_project.survivors())
    assert mpi_project.verdicts() == {"test_it": "cancelled"}


def test_another_user_cannot_take_a_ranks_place(project):
    project.write(
        "launch",
        """#!/usr/bin/python3
import os, socket, sys
if os.fork() == 0:
    os.setuid(65534)
    stranger = socket.socket(socket.AF_UNIX)
    stranger.connect("\\0" + sys.argv[-2])
    os._exit(len(stranger.recv(1)))
if os.wait()[1] == 0:
    os.execvp("mpiexec.openmpi", ["mpiexec", "--oversubscribe", *sys.argv[1:]])
""",
    )
    (project.path / "launch").chmod(0o755)
    project.tests("@pytest.mark.ranks(2)\ndef test_it(): pass")
    project.run("--rankshim-launcher=./launch").assert_outcomes(passed=1)
