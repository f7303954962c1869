"""The marks and fixtures of mpi-pytest, pytest-mpi and pytest-isolate-mpi.

Under `--rankshim-ranks` this module is a plugin that takes their place.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from rankshim import marks
from rankshim.marks import Ranks, misuse
from rankshim.roles import SUITE_RANKS

if TYPE_CHECKING:
    from _pytest.nodes import Node

REPLACED_PLUGINS = ("mpi-pytest", "pytest_mpi", "pytest_isolate_mpi")
DEFAULT_NPROCS = 3
SECONDS_IN = {"s": 1, "m": 60, "h": 3600}

# Each mark's count is a parameter of this name, which keeps the tests' ids as they were.
PARAMETERS = {"parallel": "_nprocs", "mpi": "mpi_ranks"}
FORMS = {
    "parallel": "parallel, parallel(n or [n, ...]) or parallel(nprocs=...) with n above 0",
    "mpi": "mpi(min_size=n) or mpi(ranks=n or [n, ...], timeout=t, unit='s', 'm' or 'h')",
}


def _counts(node: Node, mark: pytest.Mark) -> list[int]:
    """Empty if the mark states none."""
    if mark.name == "parallel":
        given, *extra = [*mark.args, *mark.kwargs.values()] or [DEFAULT_NPROCS]
        is_well_formed = not extra and mark.kwargs.keys() <= {"nprocs"}
    else:
        given = mark.kwargs.get("ranks", ())
        is_well_formed = not mark.args and mark.kwargs.get("unit", "s") in SECONDS_IN
    counts = list(given) if isinstance(given, Iterable) else [given]
    if not is_well_formed or not all(
        isinstance(n, numbers.Integral) and int(n) > 0 for n in counts
    ):
        raise misuse(node, mark, FORMS[mark.name])
    return [int(count) for count in counts]


def ranks(item: pytest.Item) -> Ranks:
    """By our own mark, or else the closest of theirs, or else the option."""
    stated = [mark for mark in item.iter_markers() if mark.name in ("ranks", *PARAMETERS)]
    if stated and (own := marks.ranks(item)):
        return own
    default = item.config.stash[SUITE_RANKS]
    theirs = [mark for mark in stated if mark.name in PARAMETERS]
    mark = next((mark for mark in theirs if _counts(item, mark)), theirs[0] if theirs else None)
    if mark is None:
        return Ranks(default)
    parameter = getattr(getattr(item, "callspec", None), "params", {}).get(PARAMETERS[mark.name])
    counts = [parameter] if isinstance(parameter, int) else _counts(item, mark) or [default]
    if len(counts) > 1:
        raise pytest.UsageError(f"{item.nodeid}: this kind of test cannot take several counts")
    timeout = mark.kwargs.get("timeout")
    seconds = timeout and timeout * SECONDS_IN[mark.kwargs.get("unit", "s")]
    return Ranks(counts[0], timeout=seconds, threads=mark.kwargs.get("threads"))


def accept_options(parser: pytest.Parser, args: list[str]) -> None:
    """pytest-mpi's, unless it or a conftest.py has defined them."""
    given = {"--with-mpi", "--only-mpi"}.intersection(args)
    for option in given and given.intersection(parser.parse_known_and_unknown_args(args)[1]):
        parser.addoption(option, action="store_true")


def accept_ini_keys(parser: pytest.Parser) -> None:
    """pytest-isolate-mpi's, which say how to launch."""
    parser.addini("mpi_executable", "the launcher, unless rankshim's own setting names one")
    parser.addini("mpi_command_line_args", "options for that launcher", type="args")
    parser.addini("mpi_option_for_processes", "ignored: rankshim passes -n")


def pytest_configure(config: pytest.Config) -> None:
    for marker in (
        "parallel(nprocs=3): run on that many ranks, or on each count of a list",
        "mpi(min_size=, ranks=, timeout=, unit=): skip on fewer ranks, or run on that many",
        "mpi_skip: skip on ranks",
        "mpi_break: as mpi_skip",
        "mpi_xfail: expect a failure on ranks",
    ):
        config.addinivalue_line("markers", marker)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    for name, parameter in PARAMETERS.items():
        mark = metafunc.definition.get_closest_marker(name)
        counts = _counts(metafunc.definition, mark) if mark else []
        if len(counts) > (1 if name == "parallel" else 0):
            if parameter not in metafunc.fixturenames:
                metafunc.fixturenames.append(parameter)
            ids = [f"nprocs={count}" for count in counts] if name == "parallel" else None
            metafunc.parametrize(parameter, counts, ids=ids)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    selects_by_count = "parallel[" in config.option.markexpr
    wants_only_mpi = getattr(config.option, "only_mpi", False)
    for item in items:
        marked = {mark.name: mark for mark in reversed(list(item.iter_markers()))}
        if "mpi_skip" in marked or "mpi_break" in marked:
            item.add_marker(pytest.mark.skip(reason="marked as not for MPI"))
        if "mpi_xfail" in marked:
            item.add_marker(pytest.mark.xfail(reason="marked as failing under MPI"))
        if "mpi" in marked:
            least, count = marked["mpi"].kwargs.get("min_size") or 0, ranks(item).count
            if count < least:
                item.add_marker(pytest.mark.skip(reason=f"needs {least} ranks, and has {count}"))
        elif wants_only_mpi:
            item.add_marker(pytest.mark.skip(reason="not marked mpi"))
        if selects_by_count:
            _mark_by_count(item, ranks(item).count if "parallel" in marked else 1)


def _mark_by_count(item: pytest.Item, count: int) -> None:
    """mpi-pytest's suites select by `-m parallel[2]` and `-m parallel[match]`."""
    for label in [count, "match"] if count == item.config.stash[SUITE_RANKS] else [count]:
        name = f"parallel[{label}]"
        if name not in item.config.getini("markers"):
            item.config.addinivalue_line("markers", name)
        item.add_marker(name)


@pytest.fixture(scope="session")
def comm() -> Any:
    """`MPI.COMM_WORLD`."""
    from mpi4py import MPI

    return MPI.COMM_WORLD


@pytest.fixture
def mpi_ranks(request: pytest.FixtureRequest) -> int:
    """How many ranks the test runs on."""
    return ranks(request.node).count


@pytest.fixture
def mpi_tmpdir(mpi_tmp_path: Path) -> Any:
    """`mpi_tmp_path`, as the type of `tmpdir`."""
    from _pytest.compat import legacy_path

    return legacy_path(mpi_tmp_path)


@pytest.fixture
def mpi_file_name(mpi_tmp_path: Path) -> str:
    """The path of a file that does not exist yet, the same on all ranks."""
    return str(mpi_tmp_path / "file.hdf5")
