"""A rank's pytest session, whose loop runs tests as the service tells it to."""

from __future__ import annotations

import contextlib
import copy
import gc
import json
import os
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from _pytest.skipping import evaluate_xfail_marks

from rankshim.fixtures import SharedFolder
from rankshim.messages import RankOrder, RankReport, RankSetup, Run, Welcome, as_text
from rankshim.rank import forks, wear
from rankshim.rank.files import Files
from rankshim.rank.link import Link
from rankshim.rank.listing import Lister
from rankshim.rank.other_plugins import OtherPlugins
from rankshim.rank.reporter import Reporter
from rankshim.roles import RANK_PLUGIN


class Rank:
    __name__ = RANK_PLUGIN

    def __init__(self, link: Link, welcome: Welcome, first: Run, *, may_fork: bool) -> None:
        self.setup: RankSetup = json.loads(welcome["data"])
        self._link, self._welcome, self._run, self._may_fork = link, welcome, first, may_fork
        self._stdout = sys.stdout
        link.case = first["case"]
        self.reporter = Reporter(link, welcome["rank"])
        self.reporter.is_collecting = json.loads(first["data"]) is None
        self._lister = Lister(link)
        self._files = Files(self.setup, is_lazy=not self.reporter.is_collecting)
        self._others = OtherPlugins(self.setup, welcome["size"])
        self._wear = wear.Wear()
        self._following: Any = None
        self._has_run_a_test = False
        self._fork_obstacle: str | None = None

    def plugins(self) -> list[object]:
        lister = [self._lister] if self.reporter.is_collecting else []
        folder = SharedFolder(self._shared_folder)
        return [self, self.reporter, self._files, self._others, self._wear, folder, *lister]

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        # On another host, pytest chooses as usual.
        folder = Path(self.setup["temp_folder"])
        own = f"{os.uname().nodename}.{os.getpid()}"
        config.option.basetemp = folder / own if folder.is_dir() else None
        # The terminal reporter keeps the stream that it finds when it starts.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        sys.stdout = self._stdout
        with self._wear.meant_to_stay():
            return (yield)

    def pytest_internalerror(self, excrepr: object) -> None:
        print(excrepr, file=sys.stderr)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # Spare the collector pytest's own objects, which it would walk many times.
        gc.freeze()
        gc.enable()
        session.testscollected = max(session.testscollected, 1)
        if self._may_fork and (factory := getattr(session.config, "_tmp_path_factory", None)):
            # Or else each fork would begin by emptying it.
            factory.getbasetemp()
        kind, body = "run", self._run
        with contextlib.suppress(EOFError):
            while True:
                if kind == "run":
                    self._serve(session, body)
                else:
                    self._settle()
                kind, body = self._link.channel.receive()
        # Raising here gives the exit code by which the service learns of a failed teardown.
        session._setupstate.teardown_exact(None)
        self._others.save_coverage()
        return True

    def _serve(self, session: pytest.Session, run: Run) -> None:
        self._run, self._link.case = run, run["case"]
        self.reporter.begin(None)
        order: RankOrder | None = json.loads(run["data"])
        if order is None:
            return self._list(session)
        if run["port"]:
            # With torchrun's own store, a test would find the keys of the one before.
            os.environ.update(MASTER_PORT=str(run["port"]), TORCHELASTIC_USE_AGENT_STORE="False")
        if run["attempt"] > 1 or self._files.find(order).collectors:
            self._link.begin_preparing()
            with self._wear.meant_to_stay():
                self._files.open(session, order)
        self._fork_obstacle = forks.obstacle() if self._may_fork else None
        if self._may_fork and not self._fork_obstacle:
            return forks.run(self._link, lambda: self._serve_in_fork(session, order))
        self._run_or_explain(session, order)
        self._has_run_a_test = True
        self._finish(in_fork=False)

    def _serve_in_fork(self, session: pytest.Session, order: RankOrder) -> None:
        self._run_or_explain(session, {**order, "shared_depth": 0})
        self._finish(in_fork=True)
        # Others may still need this process's sockets. After a failure, their closing frees them.
        if not self.reporter.has_failed:
            with contextlib.suppress(EOFError):
                self._link.channel.receive()
                self._settle()

    def _list(self, session: pytest.Session) -> None:
        listing = json.dumps(self._lister.listing(session, self._welcome["rank"]), default=str)
        self.reporter.is_collecting = False
        self._link.queue({"report": RankReport(verdict="passed", data=listing)})
        self._finish(in_fork=False)

    def _finish(self, *, in_fork: bool) -> None:
        self._others.save_coverage()
        self._link.send({"done": {"seconds": self.reporter.seconds, "in_fork": in_fork}})

    def _settle(self) -> None:
        found = self._wear.find() if self._has_run_a_test else None
        if self._fork_obstacle:
            found = {"cannot_fork": self._fork_obstacle}
        self._link.send({"settled": found})

    def _run_or_explain(self, session: pytest.Session, order: RankOrder) -> None:
        file = self._files.find(order)
        item = file.items.get(tuple(order["place"]))
        dropped = self._files.dropped(file, order)
        if item:
            self._run_item(session, item, order)
        if dropped:
            self.reporter.error(dropped)
        elif item is None and not file.errors and (reason := file.skip or order["if_absent"]):
            self.reporter.skip(reason)
        elif item is None:
            errors = "\n".join(file.errors) or "are its parameters the same on every launch?"
            self.reporter.error(f"could not collect this test: {errors}")

    def _run_item(self, session: pytest.Session, item: pytest.Item, order: RankOrder) -> None:
        link, chain = self._link, item.listchain()
        depth = order["shared_depth"]
        self._others.before_test(item, self._run["attempt"])
        self.reporter.begin(item, has_teardown=_has_fixtures(item) or depth < len(chain) - 1)
        link.begin_test(_reason_to_expect_any_failure(item))
        try:
            # A test that ran elsewhere may have come between this one and our last.
            session._setupstate.teardown_exact(item)
        except (Exception, pytest.fail.Exception):
            link.send({"trouble": as_text(traceback.format_exc())})
        try:
            following = self._next_item(item, chain[depth - 1]) if depth else None
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        except pytest.exit.Exception as request:
            link.send({"exit": {"reason": as_text(request.msg), "code": request.returncode}})
        # Under another MPI's launcher each rank is alone, and a test would pass without meaning.
        mpi = wear.live_mpi() if order["ranks"] and not self._run["port"] else None
        if mpi and (size := mpi.COMM_WORLD.size) != order["ranks"]:
            self.reporter.error(
                f"is in an MPI world of {size}; is the launcher that of mpi4py's MPI?"
            )

    def _next_item(self, item: pytest.Item, shared: object) -> Any:
        """One that makes pytest keep the fixtures of `shared` and the collectors around it."""
        if self._following is None or self._following.parent is not shared:
            self._following = copy.copy(item)
            self._following.parent = shared
        return self._following

    def _shared_folder(self, _: pytest.FixtureRequest) -> Path:
        parent = self._welcome["shared_folder"] or self.setup["temp_folder"]
        folder = Path(parent, f"shared-{self._run['case']}-{self._run['attempt']}")
        folder.mkdir(exist_ok=True)
        return folder


def _has_fixtures(item: pytest.Item) -> bool:
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return any(name not in parameters for name in getattr(item, "fixturenames", []))


def _reason_to_expect_any_failure(item: pytest.Item) -> str | None:
    if not item.get_closest_marker("xfail"):
        return None
    # A bad condition fails the test's set-up in a moment.
    with contextlib.suppress(Exception, pytest.fail.Exception):
        xfail = None if item.config.option.runxfail else evaluate_xfail_marks(item)
        if xfail and xfail.raises is None:
            return as_text(xfail.reason)
    return None
