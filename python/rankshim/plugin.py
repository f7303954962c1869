"""The entry point. Every pytest run loads it, so it imports the rest only when that is used."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Generator

    from rankshim.runner import Runner

RANK_PLUGIN = "rankshim-rank"
"""The name under which `rankshim.rank` registers itself inside a rank."""


def _is_rank(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin(RANK_PLUGIN)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("rankshim").addoption
    add("--rankshim", action="store_true", help="apply rankshim's rules to every test")
    add("--rankshim-rules", metavar="FILE", help="apply the rules in FILE to every test")
    add("--rankshim-launcher", metavar="COMMAND", help="what starts the ranks (mpiexec)")
    add("--rankshim-fresh", action="store_true", help="give each test its own launch")
    add("--rankshim-isolate", action="store_true", help="run unmarked tests in a worker too")
    add(
        "--rankshim-workers",
        choices=["spread", "pin"],
        help="size `-n auto` by the machine, and give each xdist worker a GPU",
    )
    parser.addini("rankshim_rules", "as --rankshim-rules, relative to this file")
    parser.addini("rankshim_launcher", "as --rankshim-launcher", default="mpiexec")
    parser.addini(
        "rankshim_start_timeout", "for ranks to start and import a test's file", default="120s"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    mode = early_config.known_args_namespace.rankshim_workers
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if mode and worker and not _is_rank(early_config):
        from rankshim import binary

        placements = binary.ask("--devices", "--format=json")["placements"]
        if placements:
            os.environ.update(placements[int(worker.removeprefix("gw")) % len(placements)][mode])


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if not config.option.rankshim_workers:
        return None
    from rankshim import binary

    return int(binary.ask("--workers"))


def pytest_configure(config: pytest.Config) -> None:
    for marker in (
        "ranks(n, *, timeout=None, fresh=False): run on n MPI ranks, or on each n of a list",
        "gpus(n): the test needs n GPUs, and is skipped where there are fewer",
    ):
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    if not isinstance(collector, pytest.Module) or _is_rank(collector.config):
        return (yield)
    source = collector.path.read_bytes() if os.access(collector.path, os.R_OK) else b""
    if b"mark.ranks" not in source:
        return (yield)
    from rankshim import deferred_mpi, stand_ins

    with deferred_mpi.while_importing() if b"mpi4py" in source else contextlib.nullcontext():
        report = yield
    # The collector of a file's doctests is a kind of module too.
    if type(collector).collect is pytest.Module.collect:
        stand_ins.add_to(report, collector, source)
    return report


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker("ranks"):
        from rankshim import marks

        marks.parametrise(metafunc)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, None, None]:
    collected = items.copy()
    yield
    if _is_rank(config):
        return
    option = config.option
    has_rules = bool(option.rankshim or option.rankshim_rules or config.getini("rankshim_rules"))
    if not (has_rules or option.rankshim_isolate):
        items = [
            item
            for item in items
            if any(mark.name in ("ranks", "gpus") for mark in item.iter_markers())
        ]
    if items or has_rules:
        from rankshim import plans

        plans.apply(config, items, collected)


@pytest.fixture
def rankshim(request: pytest.FixtureRequest) -> Runner:
    """Runs commands through rankshim, under this test's node id."""
    from rankshim.runner import Runner

    return Runner(request.node)
