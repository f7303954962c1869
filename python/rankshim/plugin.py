"""The entry point. Every pytest run loads it, so it imports the rest only when that is used."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

import pytest

from rankshim.roles import SUITE_RANKS, is_rank

if TYPE_CHECKING:
    from collections.abc import Generator

    from rankshim.runner import Runner


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # pytest would compile our modules anew for their assertions, on each run if it may not cache.
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard(__package__)
    add = parser.getgroup("rankshim").addoption
    add(
        "--rankshim-ranks", metavar="N", help="run every test on ranks: N, unless it states a count"
    )
    add("--rankshim", action="store_true", help="apply rankshim's rules to every test")
    add("--rankshim-rules", metavar="FILE", help="apply the rules in FILE to every test")
    add(
        "--rankshim-launcher",
        metavar="COMMAND",
        help="what starts the ranks: mpiexec by default, or srun, torchrun, fork and the like",
    )
    add("--rankshim-fresh", action="store_true", help="give each test its own launch")
    add("--rankshim-isolate", action="store_true", help="run unmarked tests in a worker too")
    add(
        "--rankshim-workers",
        choices=["spread", "pin"],
        help="size `-n auto` by the machine, and give each xdist worker a GPU",
    )
    parser.addini("rankshim_ranks", "as --rankshim-ranks")
    parser.addini("rankshim_rules", "as --rankshim-rules, relative to this file")
    parser.addini("rankshim_launcher", "as --rankshim-launcher")
    parser.addini(
        "rankshim_start_timeout", "for ranks to start and import a test's file", default="120s"
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    _give_worker_its_gpu(early_config)
    given = early_config.known_args_namespace.rankshim_ranks
    if ranks := given or early_config.getini("rankshim_ranks"):
        from rankshim import suite

        suite.begin(early_config, parser, args, str(ranks))
    yield
    if SUITE_RANKS in early_config.stash:
        from rankshim import foreign_marks

        foreign_marks.accept_options(parser, args)


def _give_worker_its_gpu(config: pytest.Config) -> None:
    mode = config.known_args_namespace.rankshim_workers
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if mode and worker and not is_rank(config):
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
        "ranks(n, *, timeout=None, fresh=False): run on n ranks, or on each n of a list",
        "gpus(n): the test needs n GPUs, and is skipped where there are fewer",
    ):
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    config = collector.config
    if not isinstance(collector, pytest.Module) or is_rank(config) or SUITE_RANKS in config.stash:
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
    if is_rank(config):
        return
    option = config.option
    has_rules = bool(option.rankshim or option.rankshim_rules or config.getini("rankshim_rules"))
    if not (has_rules or option.rankshim_isolate or SUITE_RANKS in config.stash):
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
