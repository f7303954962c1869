"""Real pytest, xdist, mpi4py, Open MPI and MPICH, in subprocesses. Fixtures stand in for GPUs."""

import contextlib
import json
import os
import signal
import sysconfig
import time
from pathlib import Path

import pytest

LAUNCHERS = {"openmpi": "mpiexec.openmpi --oversubscribe", "mpich": "mpiexec.mpich"}


class Project:
    def __init__(self, pytester, monkeypatch):
        self.pytester, self.monkeypatch, self.path = pytester, monkeypatch, pytester.path
        for name in list(os.environ):
            if name.startswith(("RANKSHIM_", "PYTEST_XDIST")) or name.endswith("_VISIBLE_DEVICES"):
                monkeypatch.delenv(name)
        self.set(
            PATH=f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
            SANDBOX=self.path,
            LOG_DIR="",
            PYTEST_ADDOPTS="-p no:randomly",
            RANKSHIM_SYSROOT=self.path / "root",
            RANKSHIM_LOCK_DIR=self.path / "locks",
            OMPI_ALLOW_RUN_AS_ROOT=1,
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1,
            # Open MPI tries ssh for any host word that it does not know.
            OMPI_MCA_plm_rsh_agent="false",
            OMPI_MCA_btl="self,vader",
            OMPI_MCA_pml="ob1",
            UCX_TLS="self,sm",
        )
        self.use("openmpi")

    def set(self, **variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, str(value))

    def use(self, mpi):
        self.set(MPI4PY_MPIABI=mpi)
        if mpi == "mpich":
            # mpi4py's wheel looks for MPICH under the name that its makers give it.
            library = next(Path("/usr/lib").glob("*/libmpich.so.12"))
            (self.path / "libmpi.so.12").symlink_to(library)
            self.set(LD_LIBRARY_PATH=self.path)
        self.pytester.makeini(f"[pytest]\nrankshim_launcher = {LAUNCHERS[mpi]}")

    def write(self, path, text=""):
        (self.path / path).parent.mkdir(parents=True, exist_ok=True)
        (self.path / path).write_text(text)

    def add_gpus(self, count):
        for name in ["ctl", *range(count)]:
            self.write(f"root/dev/nvidia{name}")

    def tests(self, source):
        self.pytester.makepyfile(test_it=source)
        file = self.path / "test_it.py"
        file.write_text(PRELUDE + file.read_text())

    def run(self, *arguments):
        result = self.pytester.runpytest_subprocess("-ra", *arguments, timeout=300)
        assert self.survivors() == {}
        return result

    def notes(self):
        """What the tests passed to `note`."""
        return (self.path / "notes").read_text().splitlines()

    def records(self, folder="rankshim-logs"):
        """By the last part of each test's name."""
        report = self.pytester.run("rankshim", "--report", folder, "--format=json")
        tests = json.loads(report.stdout.str())["tests"]
        return {record["name"].split("::")[-1]: record for record in tests}

    def verdicts(self):
        return {name: record["verdict"] for name, record in self.records().items()}

    def survivors(self):
        mark = f"SANDBOX={self.path}\0".encode()
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if mark in (process / "environ").read_bytes():
                    found[int(process.name)] = (process / "cmdline").read_text()
            except OSError:
                continue
        return found

    def await_that(self, holds):
        give_up = time.monotonic() + 90
        while not holds():
            assert time.monotonic() < give_up
            time.sleep(0.01)


PRELUDE = """
import os, signal, sys, time
import pytest

def world():
    from mpi4py import MPI
    return MPI.COMM_WORLD

def note(*words):
    with open(os.path.join(os.environ["SANDBOX"], "notes"), "a") as notes:
        notes.write(" ".join(map(str, words)) + "\\n")

"""


@pytest.fixture
def project(pytester, monkeypatch):
    project = Project(pytester, monkeypatch)
    yield project
    for pid in project.survivors():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture(params=LAUNCHERS)
def mpi_project(project, request):
    project.use(request.param)
    return project
