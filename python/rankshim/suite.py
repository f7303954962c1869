"""`--rankshim-ranks`: the ranks collect, and pytest's own process imports nothing of the suite."""

from __future__ import annotations

import gc
import json
from collections import defaultdict
from typing import Any

import pytest

from rankshim import foreign_marks, plans, reports, snapshots
from rankshim.dispatch import Dispatcher
from rankshim.fixtures import SharedFolder, folder_of_rank_zero
from rankshim.messages import Decision, Listing, Spec
from rankshim.proxies import Tree
from rankshim.rank_setup import SetupMaker
from rankshim.roles import SUITE_RANKS, is_rank
from rankshim.service import Service

MOST_NAMED = 10
CASE_NAME = "(collection)"

# These choose and order tests by what only this process knows. The ranks have applied the rest.
OWN_SELECTORS = ("LFPlugin", "NFPlugin", "StepwisePlugin", "WorkerInteractor")
# Options that ask about the suite's code, which must then be imported here.
INQUIRIES = ("help", "markers", "showfixtures", "show_fixtures_per_test")


def begin(config: pytest.Config, parser: pytest.Parser, args: list[str], given: str) -> None:
    """Called before any `conftest.py` is imported, in pytest's own process and on each rank."""
    if not given.isdecimal():
        raise pytest.UsageError(f"--rankshim-ranks: expected a number of ranks, not {given!r}")
    if int(given) == 0:
        return
    plugins = config.pluginmanager
    for name in foreign_marks.REPLACED_PLUGINS:
        plugins.set_blocked(name)
    plugins.register(foreign_marks)
    foreign_marks.accept_ini_keys(parser)
    config.stash[SUITE_RANKS] = int(given)
    if is_rank(config):
        return
    service = Service(config)
    outer_ranks = service.outer_ranks()
    service.stop()
    if outer_ranks:
        config.stash[SUITE_RANKS] = outer_ranks
        SharedFolder(folder_of_rank_zero).register_once(config)
    elif not any(getattr(config.known_args_namespace, name, False) for name in INQUIRIES):
        _keep_the_suite_out(config, parser, args)
        plugins.register(Collection())


def _keep_the_suite_out(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    config.known_args_namespace.noconftest = True
    # A conftest.py may define these. If none does, the ranks say so.
    for unknown in parser.parse_known_and_unknown_args(args)[1]:
        if unknown.startswith("-") and unknown in args:
            args.remove(unknown)
    for key in config._get_unknown_ini_keys():
        parser.addini(key, "left to the ranks")


class Collection:
    _exit_code: int | None = None

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._exit_code is not None and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = self._exit_code

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool | None:
        config = session.config
        if config.pluginmanager.has_plugin("dsession"):
            return None  # Each xdist worker has ranks of its own.
        snapshots.keep_unused(config)
        service, setup = Service(config), SetupMaker(config, None)
        spec = Spec(
            name=CASE_NAME, ranks=config.stash[SUITE_RANKS], fresh=config.option.rankshim_fresh
        )
        try:
            with plans.without_garbage_collection():
                listings = _listings(config, service.collect(spec, setup.make()))
                self._exit_code = listings[0]["exit_code"]
                _adopt_options(config, listings[0]["options"])
                errors = _errors(config, listings)
                if failure := next((error for error in errors if error.failed), None):
                    service.note_failed_collection(spec, _cause(failure))
                described = _replay(session, listings[0], errors)
                elsewhere = plans.mark_as_planned(config, service, described)
                # All of this lives until pytest ends, when the collector would walk it many times.
                gc.freeze()
            _keep_running_hooks_from_proxies(config)
            config.pluginmanager.register(Dispatcher(service, elsewhere, setup))
        finally:
            config.hook.pytest_collection_finish(session=session)
        session.testscollected = len(session.items)
        return True


def _adopt_options(config: pytest.Config, options: dict[str, object]) -> None:
    for name, value in options.items():
        if name == "maxfail":
            config.option.maxfail = value
        else:
            text = (
                f"a conftest.py sets the option {name}, which the ranks ignore; put it in addopts"
            )
            reports.warn(config, text)


def _keep_running_hooks_from_proxies(config: pytest.Config) -> None:
    """Other plugins expect a real test there, and get one on the ranks."""
    for phase in ("protocol", "setup", "call", "teardown", "makereport"):
        hook = getattr(config.hook, f"pytest_runtest_{phase}")
        for each in hook.get_hookimpls():
            is_foreign = not each.function.__module__.startswith("_pytest")
            # Removing one of a plugin's implementations removes its others too.
            if (is_foreign or phase == "protocol") and each in hook.get_hookimpls():
                hook._remove_plugin(each.plugin)


def _listings(config: pytest.Config, decision: Decision) -> list[Listing]:
    """By rank."""
    evidence = decision["evidence"]
    if decision["verdict"] == "cancelled":
        raise KeyboardInterrupt
    if decision["verdict"] != "passed":
        said = [evidence["stdout"], evidence["stderr"], evidence["launcher_output"]]
        lines = [f"the ranks could not collect the suite: {decision['reason']}", *said]
        raise pytest.UsageError("\n".join(filter(None, map(str.strip, lines))))
    reports.pass_on_warnings(config, evidence["warnings"], "collect", "")
    return [json.loads(data) for _, data in sorted(evidence["reports"])]


def _errors(config: pytest.Config, listings: list[Listing]) -> list[pytest.CollectReport]:
    """The collectors that failed on any rank, and those that skipped."""
    found: dict[object, dict[str, Any]] = {}
    for listing in listings:
        for data in listing["reports"]:
            if data["outcome"] == "failed" or listing is listings[0]:
                found.setdefault((data["nodeid"], data["outcome"]), data)
    errors = [reports.load(config, data) for data in found.values()]
    if difference := _difference(listings):
        # No test may run that some rank lacks.
        everywhere = set.intersection(*(set(listing["ids"]) for listing in listings))
        named = zip(listings[0]["tests"], listings[0]["ids"], strict=True)
        listings[0]["tests"] = [test for test, name in named if name in everywhere]
        errors.append(pytest.CollectReport(CASE_NAME, "failed", difference, []))
    return errors


def _difference(listings: list[Listing]) -> str | None:
    holders: dict[str, set[int]] = defaultdict(set)
    for rank, listing in enumerate(listings):
        for nodeid in listing["ids"]:
            holders[nodeid].add(rank)
    odd = [(nodeid, ranks) for nodeid, ranks in holders.items() if len(ranks) < len(listings)]
    if not odd:
        return None
    lines = [f"  only on {reports.listed(ranks)}: {nodeid}" for nodeid, ranks in odd[:MOST_NAMED]]
    if len(odd) > MOST_NAMED:
        lines.append(f"  and {len(odd) - MOST_NAMED} more")
    return "\n".join(["the ranks collect different tests", *lines])


def _cause(failure: pytest.CollectReport) -> str:
    text = failure.longreprtext
    return text if failure.nodeid == CASE_NAME else f"{failure.nodeid}: {text.splitlines()[-1]}"


def _replay(
    session: pytest.Session, listing: Listing, errors: list[pytest.CollectReport]
) -> dict[pytest.Item, Spec]:
    """Tells this process's plugins of the collection, and sets the session's items."""
    config, hook = session.config, session.config.hook
    tree = Tree(session, listing["collectors"])
    described = {tree.add_test(test): test["spec"] for test in listing["tests"]}
    deselected = [tree.add_test(test) for test in listing["deselected"]]

    children: dict[Any, list[Any]] = defaultdict(list)
    for node in [*tree.collectors, *described, *deselected]:
        children[node.parent].append(node)
        if isinstance(node, pytest.Item):
            hook.pytest_itemcollected(item=node)
    for collector, nodes in children.items():
        hook.pytest_collectreport(
            report=pytest.CollectReport(collector.nodeid, "passed", None, nodes)
        )
    for error in errors:
        hook.pytest_collectreport(report=error)
    if deselected:
        hook.pytest_deselected(items=deselected)

    session.items = list(described)
    plugins = config.pluginmanager
    others = [each for each in plugins.get_plugins() if type(each).__name__ not in OWN_SELECTORS]
    select = plugins.subset_hook_caller("pytest_collection_modifyitems", others)
    select(session=session, config=config, items=session.items)
    return {item: described[item] for item in session.items}
