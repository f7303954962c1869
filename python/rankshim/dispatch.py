"""Having the service run tests, while pytest's own protocol goes on here around empty phases."""

from __future__ import annotations

import functools
import os
import sys
from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.compat import NOTSET

from rankshim import marks, never_xfail, reports
from rankshim.messages import RankOrder, RankSetup, Spec
from rankshim.places import place_in_file
from rankshim.service import Service
from rankshim.stand_ins import StandIn


class Dispatcher:
    def __init__(
        self,
        config: pytest.Config,
        service: Service,
        specs: dict[pytest.Item, Spec],
        collected: list[pytest.Item],
    ) -> None:
        self._config, self._service, self._specs = config, service, specs
        self._collected: dict[str, list[list[str]]] = defaultdict(list)
        for item in filter(marks.has_ranks, collected):
            self._collected[str(item.path)].append(place_in_file(item))
        self._following: pytest.Item | None = None
        self._result: reports.Result | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        self._following = nextitem
        if item in self._specs:
            # Fixtures and body are the ranks' business.
            vars(item).update(fixturenames=[], runtest=self._raise_verdict)
        return (yield)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """pytest-timeout's limit is kept by the service, which leaves start-up out of it."""
        return item in self._specs or None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        """Runs all three phases on the ranks, unless a `skip` mark or a hook skips it here."""
        self._result = None
        if item not in self._specs:
            return (yield)
        # Conditions hold as the ranks see them, and so does an empty list of parameters.
        _hide_marks(item, "xfail", "skipif", *(["skip"] if _lacks_parameters(item) else []))
        yield
        decision = self._service.run(self._specs[item], self._order(item), self._setup())
        if decision["evidence"]["could_not_launch"]:
            self._apply_own_skips(item)
        self._result = reports.Result(item, decision, self._specs[item].get("ranks"))
        self._result.pass_on_output_and_warnings()
        if session_exit := decision["evidence"]["exit"]:
            pytest.exit(session_exit["reason"], session_exit["code"])
        if self._config.option.setuponly:
            self._raise_verdict()

    def _apply_own_skips(self, item: pytest.Item) -> None:
        """With no ranks to ask, the conditions count as this process sees them."""
        _hide_marks(item, "xfail")
        if skipping := self._config.pluginmanager.get_plugin("skipping"):
            skipping.pytest_runtest_setup(item)

    def _raise_verdict(self) -> None:
        if self._result:
            self._result.raise_unless_reported()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._result and call.excinfo is None:
            self._result.fill(report)
        elif not self._result and item in self._specs and report.skipped:
            self._service.skip(self._specs[item], reports.skip_reason(report))
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """Ends the launches that are done with, and any that would sit idle on GPUs."""
        if nextitem is None:
            self._service.close_launches(cut_short=False)
        else:
            self._service.release_gpus(self._specs.get(nextitem))
        if troubles := self._service.troubles:
            self._service.troubles = []
            never_xfail.fail(item, "\n".join(troubles))

    def pytest_sessionfinish(self) -> None:
        """Only a session that was cut short has launches left."""
        self._service.close_launches(cut_short=True)

    def _order(self, item: pytest.Item) -> RankOrder:
        following = self._following.listchain() if self._following else []
        pairs = zip(item.listchain()[:-1], following, strict=False)
        return RankOrder(
            path=str(item.path),
            place=place_in_file(item),
            ranks=self._specs[item].get("ranks"),
            shared_depth=sum(ours is theirs for ours, theirs in pairs),
            if_absent=item.reason if isinstance(item, StandIn) else None,
        )

    def _setup(self) -> RankSetup:
        return {**self._fixed_setup, "path": [os.fspath(entry) for entry in sys.path]}

    @functools.cached_property
    def _fixed_setup(self) -> RankSetup:
        config: Any = self._config
        node_ids = [argument.partition("::")[2] for argument in config.args]
        by_test = getattr(config.option, "lf", False) or any("[" in node for node in node_ids)
        factory = getattr(config, "_tmp_path_factory", None)
        return RankSetup(
            arguments=[os.fspath(argument) for argument in config.invocation_params.args],
            path=[],
            temp_folder=str(factory.mktemp("ranks")) if factory else "",
            collected=self._collected,
            selection="tests" if by_test else "functions" if any(node_ids) else "files",
        )


def _hide_marks(item: pytest.Item, *hidden: str) -> None:
    """Keeps pytest from evaluating these marks in this process."""

    def iter_markers(name: str | None = None) -> Iterator[pytest.Mark]:
        return iter(()) if name in hidden else type(item).iter_markers(item, name)

    vars(item)["iter_markers"] = iter_markers


def _lacks_parameters(item: pytest.Item) -> bool:
    callspec = getattr(item, "callspec", None)
    return callspec is not None and any(value is NOTSET for value in callspec.params.values())
