"""A rank's pytest session, whose loop runs tests as the service tells it to."""

from __future__ import annotations

import contextlib
import copy
import gc
import os
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from _pytest.capture import DontReadFromInput
from _pytest.skipping import evaluate_xfail_marks

from rankshim.channel import decode, encode
from rankshim.fixtures import SharedFolder
from rankshim.messages import Listing, RankOrder, RankReport, RankSetup, Run, Welcome, as_text
from rankshim.rank import forks, rendezvous, wear
from rankshim.rank.files import Files, LazyFiles
from rankshim.rank.link import Link
from rankshim.rank.listing import NOTHING, Lister
from rankshim.rank.other_plugins import OtherPlugins
from rankshim.rank.reporter import Reporter
from rankshim.roles import RANK_PLUGIN

USUAL_THRESHOLD = gc.get_threshold()
STARTING_THRESHOLD = (1_000_000, *USUAL_THRESHOLD[1:])
"""Collecting garbage while the session starts would only slow it down."""


class Rank:
    __name__ = RANK_PLUGIN

    def __init__(self, link: Link, welcome: Welcome, first: Run, *, may_fork: bool) -> None:
        self.setup: RankSetup = decode(welcome["data"])
        self._link, self._welcome, self._run, self._may_fork = link, welcome, first, may_fork
        self._stdout, self._stderr = sys.stdout, sys.stderr
        self._held_listing: Listing | None = None
        self._is_fork = False
        link.case = first["case"]
        gc.set_threshold(*STARTING_THRESHOLD)
        self.reporter = Reporter(link, welcome["rank"])
        self.reporter.is_collecting = decode(first["data"]) is None
        self._lister = Lister()
        self._files = (
            Files(link) if self.setup["collected"] is None else LazyFiles(link, self.setup)
        )
        self._others = OtherPlugins(self.setup, welcome["size"])
        self._wear = wear.Wear()
        self._following: Any = None
        self._has_run_a_test = False
        self._failures = 0
        """In the whole session, as the service tells when it ends this launch."""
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

    def pytest_runtest_teardown(self) -> None:
        if self._is_fork:
            # pytest does this as a session ends, to hear of exceptions in destructors.
            gc.collect()

    def pytest_internalerror(self, excrepr: object) -> None:
        print(excrepr, file=sys.stderr)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # Spare the collector pytest's own objects, which it would walk many times.
        gc.freeze()
        if gc.get_threshold() == STARTING_THRESHOLD:
            gc.set_threshold(*USUAL_THRESHOLD)
        if self.reporter.is_collecting and self._lister.is_empty(session):
            # A conftest.py may have a say in the exit code of that.
            self._held_listing = self._lister.listing(session, self._welcome["rank"])
            return True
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
                    self._hear_of_end(kind, body)
                kind, body = self._link.channel.receive()
        session.testsfailed += self._failures
        # Raising here gives the exit code by which the service learns of a failed teardown.
        session._setupstate.teardown_exact(None)
        self._others.save_results()
        return True

    def _serve(self, session: pytest.Session, run: Run) -> None:
        self._run, self._link.case = run, run["case"]
        self.reporter.begin(None)
        order: RankOrder | None = decode(run["data"])
        if order is None:
            return self._send_listing(self._lister.listing(session, self._welcome["rank"]))
        if run["attempt"] > 1:
            self._link.begin_preparing()
        if self._files.find(order).collectors:
            with self._wear.meant_to_stay():
                self._files.open(session, order)
        if run["port"]:
            rendezvous.use_port(run["port"])
        self._fork_obstacle = forks.obstacle() if self._may_fork else None
        if self._may_fork and not self._fork_obstacle:
            self._failures = forks.run(self._link, lambda: self._serve_in_fork(session, order))
            return None
        self._run_or_explain(session, order)
        self._has_run_a_test = True
        self._finish(in_fork=False)

    def _serve_in_fork(self, session: pytest.Session, order: RankOrder) -> int:
        self._is_fork = True
        self._run_or_explain(session, {**order, "shared_depth": 0})
        self._finish(in_fork=True)
        # Others may still need this process's sockets. After a failure, their closing frees them.
        if not self.reporter.has_failed:
            with contextlib.suppress(EOFError):
                self._hear_of_end(*self._link.channel.receive())
        return self._failures

    def _hear_of_end(self, kind: str, body: Any) -> None:
        """Of a test, or of the launch."""
        if kind == "failures":
            self._failures = body
        else:
            self._settle()

    def _send_listing(self, listing: Listing) -> None:
        listing["options"] = self._others.late_options.changed
        self.reporter.is_collecting = False
        self._link.queue({"report": RankReport(verdict="passed", data=encode(listing))})
        self._finish(in_fork=False)

    def leave(self, status: int) -> int:
        """Takes the exit code of the session, and gives the rank's."""
        if self.reporter.is_collecting:
            if self._held_listing or status == pytest.ExitCode.OK:
                self._send_listing({**(self._held_listing or NOTHING), "exit_code": status})
            else:
                self.reporter.error(f"stopped with pytest's exit code {status}")
                self._finish(in_fork=False)
            # To exit while others are still at work would be to die.
            with contextlib.suppress(EOFError):
                while True:
                    self._hear_of_end(*self._link.channel.receive())
            # Any other code would bring the launcher's complaints down on pytest's own words.
            return 0
        # A test's failure is no news. Nor is a conftest.py's, if pytest's own process runs it too.
        is_known = self._failures or self.setup["collected"] is not None
        if status == pytest.ExitCode.TESTS_FAILED and is_known:
            return 0
        if status:
            self._link.send({"trouble": f"its session ended with pytest's exit code {status}"})
        return status

    def _finish(self, *, in_fork: bool) -> None:
        self._others.save_results()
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
        elif item is None:
            errors, reason = self._files.errors(order), file.skip or order["if_absent"]
            if reason and not errors:
                return self.reporter.skip(reason)
            doubt = "do its parameters change from launch to launch, or with the number of ranks?"
            self.reporter.error("could not collect this test: " + ("\n".join(errors) or doubt))

    def _run_item(self, session: pytest.Session, item: pytest.Item, order: RankOrder) -> None:
        link, chain = self._link, item.listchain()
        depth = order["shared_depth"]
        if self.setup["is_capturing"]:
            # As pytest's own capture leaves them for each test.
            sys.stdin, sys.stdout, sys.stderr = DontReadFromInput(), self._stdout, self._stderr
        self._others.before_test(item, self._run["attempt"])
        self.reporter.begin(item, has_teardown=_has_fixtures(item) or depth < len(chain) - 1)
        link.begin_test(_reason_to_expect_any_failure(item))
        try:
            # A test that ran elsewhere may have come between this one and our last.
            session._setupstate.teardown_exact(item)
        except (Exception, pytest.fail.Exception):
            link.send({"trouble": as_text(traceback.format_exc())})
        try:
            following = self._next_item(chain, order) if depth else None
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        except pytest.exit.Exception as request:
            link.send({"exit": {"reason": as_text(request.msg), "code": request.returncode}})
        if reason := session.shouldfail or session.shouldstop:
            link.queue(
                {"stop": {"reason": as_text(str(reason)), "fails": bool(session.shouldfail)}}
            )
        self._check_world(item, order)

    def _check_world(self, item: pytest.Item, order: RankOrder) -> None:
        """Under the wrong launcher each rank is alone, and a test would pass without meaning."""
        mpi = wear.live_mpi()
        if not mpi or order["ranks"] in (None, mpi.COMM_WORLD.size):
            return
        world = f"an MPI world of {mpi.COMM_WORLD.size}"
        if self._run["port"]:
            # These ranks are not meant for MPI, which a library may have imported in passing.
            text = f"each rank is in {world}, since this launcher is not MPI's"
            self._link.queue({"warning": encode(["PytestWarning", text, str(item.path), 0])})
        else:
            self.reporter.error(f"is in {world}; is the launcher that of mpi4py's MPI?")

    def _next_item(self, chain: list[Any], order: RankOrder) -> Any:
        """The real one if this rank has collected it. Or else one that makes pytest keep the
        fixtures of as many collectors."""
        item, depth = chain[-1], order["shared_depth"]
        real = order["following"] and self._files.item(*order["following"])
        # A test that is named twice follows itself.
        if real and chain[depth] not in real.listchain():
            return real
        shared = chain[depth - 1]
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
