"""What each rank runs: a pytest session that runs tests as the service tells it to."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import faulthandler
import gc
import io
import json
import os
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from _pytest.skipping import evaluate_xfail_marks

from rankshim.channel import Channel
from rankshim.messages import RankOrder, RankReport, RankSetup, Verdict, as_bytes, as_text
from rankshim.plugin import RANK_PLUGIN
from rankshim.rank.files import Files
from rankshim.reports import headline, skip_reason

STACK_SIGNAL = signal.SIGRTMAX - 1

# What only the process that the user started may do: write reports, use the cache, start workers.
PARENTS_OPTIONS: dict[str, object] = {
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "debug", "pastebin"]),
    **dict.fromkeys(["lf", "failedfirst", "newfirst", "cacheclear", "usepdb", "trace"], False),
    **dict.fromkeys(["stepwise", "stepwise_skip", "stepwise_reset", "distload"], False),
    **dict.fromkeys(["numprocesses", "maxfail", "reruns"], 0),
    "log_file": os.devnull,
    "dist": "no",
    "tx": [],
}


class Rank:
    __name__ = RANK_PLUGIN

    def __init__(self, channel: Channel, setup: RankSetup) -> None:
        self.channel = channel
        self.files = Files(setup)
        self.temp_folder = Path(setup["temp_folder"], str(os.getpid()))
        self.stdout = sys.stdout
        self.libc = ctypes.CDLL(None)
        self.case = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        for name in ("lfplugin", "nfplugin"):
            early_config.pluginmanager.set_blocked(name)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Iterator[None]:
        vars(config.option).update(PARENTS_OPTIONS, basetemp=self.temp_folder)
        self.config = config
        # The terminal reporter keeps the stream that it finds when it starts.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        sys.stdout = self.stdout
        return (yield)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """The service keeps pytest-timeout's limit."""
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # pytest and Python collect garbage many times as they end; spare them pytest's own objects.
        gc.freeze()
        gc.enable()
        with contextlib.suppress(EOFError):
            while True:
                _, request = self.channel.receive()
                self.case = request["case"]
                self.serve(session, json.loads(request["data"]))
                self.send("done")
        # Raising here gives the exit code by which the service learns of a failed teardown.
        session._setupstate.teardown_exact(None)
        return True

    def serve(self, session: pytest.Session, order: RankOrder) -> None:
        file = self.files.open(session, order)
        item = file.items.get(tuple(order["place"]))
        dropped = self.files.dropped(file, order)
        if item:
            self.run(session, item, order)
        if dropped:
            self.send({"error": as_text(dropped)})
        elif item is None and not file.errors and (reason := file.skip or order["if_absent"]):
            self.send({"report": _bare_report("skipped", reason)})
        elif item is None:
            errors = "\n".join(file.errors) or "are its parameters the same every time?"
            self.send({"error": as_text(f"could not collect this test: {errors}")})

    def run(self, session: pytest.Session, item: pytest.Item, order: RankOrder) -> None:
        self.send({"started": {"xfail": _reason_to_expect_any_failure(item)}})
        try:
            # A test that ran elsewhere may have come between this one and our last.
            session._setupstate.teardown_exact(item)
        except (Exception, pytest.fail.Exception):
            self.send({"trouble": as_text(traceback.format_exc())})
        # pytest keeps the fixtures of whatever the next item lies within.
        following: Any = copy.copy(item) if order["shared_depth"] else None
        if following:
            following.parent = item.listchain()[order["shared_depth"] - 1]
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        except pytest.exit.Exception as request:
            self.send({"exit": {"reason": as_text(request.msg), "code": request.returncode}})
        if order["ranks"] and (size := _world_size()) not in (None, order["ranks"]):
            self.send(
                {"error": f"is in an MPI world of {size}; is the launcher that of mpi4py's MPI?"}
            )

    def pytest_internalerror(self, excrepr: object) -> None:
        print(excrepr, file=sys.stderr)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        config, is_subtest = self.config, type(report) is not pytest.TestReport
        message = _bare_report(*_ending(report, is_subtest))
        if config.option.setuponly and report.when == "teardown" and report.passed:
            message = _bare_report("skipped", "only its fixtures were run")
        data = config.hook.pytest_report_to_serializable(config=config, report=report)
        message["data"] = json.dumps(data, default=str)
        message["has_left_body"] = not is_subtest and (report.when != "setup" or not report.passed)
        if message["verdict"] in ("failed", "xfailed"):
            message["traceback"] = as_text(report.longreprtext)
        if message["verdict"] is None:
            self.channel.queue(progress={"case": self.case, "step": {"report": message}})
        else:
            self.send({"report": message})

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            what = [warning_message.category.__name__, str(warning_message.message)]
            self.send(
                {"warning": json.dumps([*what, warning_message.filename, warning_message.lineno])}
            )

    def send(self, step: object) -> None:
        """Sends a message after all the output that came before it."""
        sys.stdout.flush()
        sys.stderr.flush()
        self.libc.fflush(None)
        self.channel.send(progress={"case": self.case, "step": step})


def _bare_report(verdict: Verdict | None, reason: str | None) -> RankReport:
    reason = reason and as_text(reason)
    return RankReport(verdict=verdict, reason=reason, has_left_body=True, traceback=None, data=None)


def _ending(report: pytest.TestReport, is_subtest: bool) -> tuple[Verdict | None, str | None]:
    """What a report says of this rank's part of the test, in the service's words."""
    if report.failed:
        # This is how pytest itself tells a strict xfail's pass from a failure.
        has_xpassed = isinstance(report.longrepr, str) and report.longrepr.startswith("[XPASS(")
        return ("xpassed" if has_xpassed else "failed"), headline(report)
    if report.skipped and hasattr(report, "wasxfail"):
        return "xfailed", skip_reason(report)
    if is_subtest:
        return None, None
    if report.skipped:
        return "skipped", skip_reason(report)
    return ("passed" if report.when == "call" else None), None


def _reason_to_expect_any_failure(item: pytest.Item) -> str | None:
    # A bad condition fails the test's set-up in a moment.
    with contextlib.suppress(Exception, pytest.fail.Exception):
        xfail = None if item.config.option.runxfail else evaluate_xfail_marks(item)
        if xfail and xfail.raises is None:
            return as_text(xfail.reason)
    return None


def _world_size() -> int | None:
    """Under another MPI's launcher each rank is alone, and a test would pass without meaning."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD.size if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def connect(address: str) -> Channel:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"\0{address}")
        _, (stdout, stderr), _, _ = socket.recv_fds(connection, 1, 2)
    except (OSError, ValueError) as cause:
        sys.exit(f"rankshim: ranks must run on pytest's own host, not {os.uname()[1]}: {cause}")
    # Output that went through the launcher could arrive after the test's result.
    for pipe, stream in [(stdout, 1), (stderr, 2)]:
        os.dup2(pipe, stream)
        os.close(pipe)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    faulthandler.register(STACK_SIGNAL, os.dup(2))
    channel = Channel(connection)
    variables = [as_bytes(name + b"=" + value) for name, value in os.environb.items()]
    channel.send(hello={"variables": variables, "stack_signal": STACK_SIGNAL})
    return channel


def main(address: str) -> int:
    gc.disable()  # Until the session has started.
    with contextlib.closing(connect(address)) as channel:
        setup: RankSetup = json.loads(channel.receive()[1])
        sys.path[:] = setup["path"]
        arguments = setup["arguments"]
        end_of_options = arguments.index("--") if "--" in arguments else len(arguments)
        # This package was imported before pytest, which would warn of that.
        arguments[end_of_options:end_of_options] = ["-s", "-Wignore:Module already imported"]
        rank = Rank(channel, setup)
        status = pytest.main(arguments, plugins=[rank, rank.files])
    # Failed tests have been reported; only the session's own trouble is news.
    return status if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
