"""A temporary folder that all ranks of a test share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import pytest


class SharedFolder:
    __name__ = "rankshim-shared-folder"

    def __init__(self, make: Callable[[pytest.FixtureRequest], Path]) -> None:
        self._make = make

    def register_once(self, config: pytest.Config) -> None:
        if not config.pluginmanager.has_plugin(self.__name__):
            config.pluginmanager.register(self)

    @pytest.fixture
    def mpi_tmp_path(self, request: pytest.FixtureRequest) -> Path:
        """A new folder for this test, the same on all of its ranks."""
        return self._make(request)


def folder_of_rank_zero(request: pytest.FixtureRequest) -> Path:
    """For ranks that the service did not start, and that only MPI joins."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    return Path(world.bcast(request.getfixturevalue("tmp_path") if world.rank == 0 else None))
