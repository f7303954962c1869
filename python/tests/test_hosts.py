"""Real Hydra and real ranks on a simulated second host, which has its own name and processes and
shares the project's folder. Both hosts are in a private network that has only loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

HOST = f"{sys.executable} {Path(__file__).parents[2]}/tests/it/clusters/host.py"
LAUNCHER = "mpiexec.mpich -launcher ssh -launcher-exec ./agent -f hostfile"


@pytest.fixture
def on_head(project):
    """The words that run a command on the first host."""
    project.write("agent", f'#!/bin/sh\nexec {HOST} call {project.path} "$@"')
    (project.path / "agent").chmod(0o755)
    project.write("hosts", "127.0.0.1 localhost head\n127.0.0.2 node\n")
    project.write("hostfile", "head:1\nnode:2\n")
    boot = f"ip link set lo up && mount --bind hosts /etc/hosts && exec {HOST} serve head"
    hosts = [subprocess.Popen(["unshare", "--net", "--uts", "--mount", "sh", "-c", boot])]
    try:
        project.await_that((project.path / "head.socket").exists)
        enter = ["nsenter", f"--target={hosts[0].pid}", "--net", "--uts", "--mount", "--wd"]
        apart = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]
        hosts.append(subprocess.Popen([*enter, *apart, *HOST.split(), "serve", "node"]))
        project.await_that((project.path / "node.socket").exists)
        yield enter
    finally:
        for host in hosts:
            host.kill()
            host.wait()


def test_ranks_on_another_host_are_heard_and_ended(project, on_head):
    project.tests("""
        import subprocess
        RANK = int(os.environ["PMI_RANK"])

        def test_where(mpi_tmp_path, tmp_path):
            note(RANK, os.uname().nodename, mpi_tmp_path)
            subprocess.Popen(["sleep", "1000"], start_new_session=True)
        def test_fails():
            print("said by", RANK)
            assert RANK != 2
        def test_crashes():
            if RANK == 1: os.kill(os.getpid(), signal.SIGSEGV)
        def test_leaves():
            if RANK == 2: os._exit(0)
        def stay_away(): time.sleep(1000)
        def test_hangs():
            if RANK == 2: stay_away()
        def test_last(): pass
    """)
    project.write("rules.toml", "[[rule]]\ntest = '*hangs'\ntimeout = '2s'")
    ours = ["--rankshim-ranks=3", f"--rankshim-launcher={LAUNCHER}", "--rankshim-rules=rules.toml"]
    result = project.pytester.run(*on_head, sys.executable, "-m", "pytest", *ours, timeout=400)
    result.assert_outcomes(passed=2, failed=4)
    shown = result.stdout.str()
    for text in ("failed on rank 2 of 3", "[rank 2]\nsaid by 2", "in stay_away", " on node "):
        assert text in shown
    reasons = {name: record["reason"] for name, record in project.records().items()}
    assert reasons["test_crashes"].startswith("rank 1 died")
    assert reasons["test_leaves"].startswith("rank 2 died")
    ranks, hosts, folders = zip(*sorted(map(str.split, project.notes())), strict=True)
    assert (ranks, hosts, len(set(folders))) == (("0", "1", "2"), ("head", "node", "node"), 1)
    project.await_that(lambda: all("host.py" in line for line in project.survivors().values()))
    assert not list(project.path.glob("rankshim-logs/.rankshim-ranks*"))
