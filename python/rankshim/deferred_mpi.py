"""Keeps a test file's `from mpi4py import MPI` from initialising MPI in pytest itself."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType

NAME = "mpi4py.MPI"


class _Deferred(ModuleType):
    """Imports the real module when something of it is first used."""

    def __getattr__(self, attribute: str) -> object:
        if NAME not in sys.modules:
            # pytest asks everything in a test file for private attributes.
            if attribute.startswith("_"):
                raise AttributeError(attribute)
            if attribute in ("Is_initialized", "Is_finalized"):
                return lambda: False
        return getattr(importlib.import_module(NAME), attribute)


@contextlib.contextmanager
def while_importing() -> Iterator[None]:
    try:
        package = vars(importlib.import_module("mpi4py"))
    except ImportError:
        package = {}
    package.setdefault("MPI", _Deferred(NAME))
    try:
        yield
    finally:
        if isinstance(package["MPI"], _Deferred):
            del package["MPI"]
