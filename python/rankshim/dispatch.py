"""Having the service run tests, in place of pytest's own protocol."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from _pytest.compat import NOTSET
from _pytest.runner import runtestprotocol

from rankshim import never_xfail, reports
from rankshim.messages import RankOrder, Spec
from rankshim.places import PLACE
from rankshim.proxies import ProxyTest
from rankshim.rank_setup import SetupMaker
from rankshim.service import Service
from rankshim.stand_ins import StandIn

MOST_AHEAD = 256
"""How many tests the service is given at once."""


class Dispatcher:
    def __init__(self, service: Service, specs: dict[pytest.Item, Spec], setup: SetupMaker) -> None:
        self._service, self._specs, self._setup = service, specs, setup
        self._successors: dict[pytest.Item, pytest.Item | None] = {}
        """Empty if another plugin chooses the order as it goes, as xdist does."""
        self._decided: dict[int, pytest.Item] = {}
        self._has_setup_hooks: dict[Path, bool] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Iterator[None]:
        config, items = session.config, session.items
        loops = config.hook.pytest_runtestloop.get_hookimpls()
        if sum(not (loop.wrapper or loop.hookwrapper) for loop in loops) == 1:
            self._successors = dict(zip(items, [*items[1:], None], strict=False))
        if len(self._successors) != len(items):
            self._successors = {}
        wants_debugger = getattr(config.option, "usepdb", 0) or getattr(config.option, "trace", 0)
        if wants_debugger and (terminal := config.pluginmanager.get_plugin("terminalreporter")):
            terminal.write_line("rankshim: --pdb and --trace cannot reach a rank", yellow=True)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if item not in self._specs:
            return None
        hook = item.config.hook if isinstance(item, ProxyTest) else item.ihook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        # A signal's handler may raise anything while we wait.
        asking = pytest.CallInfo.from_call(
            lambda: self._reports(item, nextitem),
            "setup",
            (pytest.exit.Exception, KeyboardInterrupt),
        )
        *earlier, teardown = reports.of_error(item, asking) if asking.excinfo else asking.result
        for report in earlier:
            hook.pytest_runtest_logreport(report=report)
        if troubles := self._tidy_up_for(nextitem):
            reports.add_failure(teardown, troubles)
        hook.pytest_runtest_logreport(report=teardown)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """pytest-timeout's limit is kept by the service, which leaves start-up out of it."""
        return item in self._specs or None

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if item not in self._specs and (troubles := self._tidy_up_for(nextitem)):
            never_xfail.fail(item, troubles)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """Only a session that was cut short has launches left."""
        self._service.close_launches(cut_short=True)

    def _reports(self, item: pytest.Item, following: pytest.Item | None) -> list[pytest.TestReport]:
        spec, own_teardown = self._specs[item], None
        if not self._service.is_busy:
            if self._needs_rehearsal(item, following):
                # Conditions hold as the ranks see them, and so does an empty list of parameters.
                hidden = ["xfail", "skipif", *(["skip"] if _lacks_parameters(item) else [])]
                setup, *_, own_teardown = _rehearse(item, following, hidden)
                if setup.skipped:
                    self._service.skip(spec, reports.skip_reason(setup))
                if not setup.passed:
                    return [setup, own_teardown]
            self._service.begin(list(self._tests_from(item, following)), self._setup.make())
        try:
            decision = self._service.next_decision()
        except KeyboardInterrupt:
            hint = "a timeout, as from RANKSHIM_TIMEOUT=60, shows where each rank hangs"
            raise KeyboardInterrupt(f"in {item.nodeid}; {hint}") from None
        self._decided[decision["case"]] = item
        if decision["evidence"]["could_not_launch"]:
            # With no ranks to ask, the conditions count as this process sees them.
            setup, *_, teardown = _rehearse(item, following, ["xfail"])
            if setup.skipped:
                self._service.skip(spec, reports.skip_reason(setup))
                return [setup, teardown]
        shown = reports.of_test(item, spec, decision)
        if session_exit := decision["evidence"]["exit"]:
            pytest.exit(session_exit["reason"], session_exit["code"])
        if stop := decision["evidence"]["stop"]:
            setattr(item.session, "shouldfail" if stop["fails"] else "shouldstop", stop["reason"])
        if own_teardown and own_teardown.failed:
            reports.add_failure(shown[-1], own_teardown.longreprtext)
        return shown

    def _tests_from(
        self, item: pytest.Item, following: pytest.Item | None
    ) -> Iterator[tuple[Spec, RankOrder]]:
        """`item`, and those after it before which nothing has to happen in this process."""
        for _ in range(MOST_AHEAD):
            yield self._specs[item], self._order(item, following)
            if following not in self._specs or self._successors.get(item) is not following:
                return
            assert following is not None
            item, following = following, self._successors[following]
            if self._needs_rehearsal(item, following):
                return

    def _needs_rehearsal(self, item: pytest.Item, following: pytest.Item | None) -> bool:
        """Whether this process may skip the test, or has fixtures to tear down after it."""
        innermost = next(reversed(item.session._setupstate.stack), None)
        if innermost and (following is None or innermost not in following.listchain()):
            return True
        if item.get_closest_marker("skip"):
            return True
        if isinstance(item, ProxyTest):
            return False
        if item.path not in self._has_setup_hooks:
            hooks = item.ihook.pytest_runtest_setup.get_hookimpls()
            modules = (hook.function.__module__ for hook in hooks)
            self._has_setup_hooks[item.path] = any(not it.startswith("_pytest") for it in modules)
        return self._has_setup_hooks[item.path]

    def _tidy_up_for(self, following: pytest.Item | None) -> str:
        """Ends the launches that are done with or would sit idle on GPUs, and gives what has gone
        wrong on ranks between tests."""
        service = self._service
        if following is None:
            service.close_launches(cut_short=False)
        elif not service.is_busy:
            service.release_gpus(self._specs.get(following))
        while service.warnings:
            case, text = service.warnings.pop(0)
            reports.warn_about(self._decided[case], text)
        troubles, service.troubles = service.troubles, []
        return "\n".join(troubles)

    def _order(self, item: pytest.Item, following: pytest.Item | None) -> RankOrder:
        pairs = zip(item.listchain()[:-1], following.listchain() if following else [], strict=False)
        return RankOrder(
            path=str(item.path),
            place=item.stash[PLACE],
            ranks=self._specs[item].get("ranks"),
            shared_depth=sum(ours is theirs for ours, theirs in pairs),
            following=_address(following) if following and PLACE in following.stash else None,
            if_absent=item.reason if isinstance(item, StandIn) else None,
        )


def _address(item: pytest.Item) -> tuple[str, list[str]]:
    return str(item.path), item.stash[PLACE]


def _rehearse(
    item: pytest.Item, following: pytest.Item | None, hidden_marks: list[str]
) -> list[pytest.TestReport]:
    """Goes through pytest's own phases here, with no fixtures and no body."""

    def iter_markers(name: str | None = None) -> Iterator[pytest.Mark]:
        return iter(()) if name in hidden_marks else type(item).iter_markers(item, name)

    emptied: dict[str, Any] = {"fixturenames": [], "runtest": lambda: None}
    vars(item).update(emptied, iter_markers=iter_markers)
    return runtestprotocol(item, log=False, nextitem=following)


def _lacks_parameters(item: pytest.Item) -> bool:
    callspec = getattr(item, "callspec", None)
    return callspec is not None and any(value is NOTSET for value in callspec.params.values())
