"""Noticing that a test has left this rank unfit for the next."""

from __future__ import annotations

import contextlib
import gc
import os
import resource
import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest

MIB = 1 << 20
LEAST_GROWTH = 512 * MIB
PAGE = os.sysconf("SC_PAGE_SIZE")


def live_mpi() -> Any:
    """mpi4py's module, if MPI is up."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _left_message() -> object | None:
    if not (mpi := live_mpi()):
        return None
    world, status = mpi.COMM_WORLD, mpi.Status()
    # The first probe may only make MPI look for what has arrived.
    for _ in range(3):
        if world.Iprobe(status=status):
            return {"left_message": {"source": status.source, "tag": status.tag}}
    return None


class Wear:
    def __init__(self) -> None:
        self._usual = _memory()
        """What this process needs without what its tests have left behind."""

    @contextlib.contextmanager
    def meant_to_stay(self) -> Iterator[None]:
        before = _memory()
        try:
            yield
        finally:
            self._usual += max(_memory() - before, 0)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        with self.meant_to_stay():
            return (yield)

    def find(self) -> object | None:
        """Only once every rank has finished the test, since a message could be yet to come."""
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_finalized():
            return "finalised_mpi"
        if message := _left_message():
            return message
        if not self._has_grown():
            return None
        gc.collect()
        if not self._has_grown():
            return None
        before, self._usual = self._usual, _memory()
        return {"grew": {"mib": (self._usual - before) // MIB}}

    def _has_grown(self) -> bool:
        # The peak is far quicker to ask for.
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 < LEAST_GROWTH:
            return False
        now = _memory()
        # A fixture's memory is usual only until it is freed.
        self._usual = min(self._usual, now)
        return now - self._usual > max(LEAST_GROWTH, self._usual)


def _memory() -> int:
    """Resident and not shared, in bytes; 0 where there is no /proc."""
    try:
        file = os.open("/proc/self/statm", os.O_RDONLY)
    except OSError:
        return 0
    _, resident, shared, *_ = os.read(file, 256).split()
    os.close(file)
    return (int(resident) - int(shared)) * PAGE
