"""What each rank runs: a pytest session that imports and runs tests as it is told to."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import faulthandler
import gc
import io
import json
import os
import shutil
import signal
import socket
import sys
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pytest

from rankshim import binary
from rankshim.channel import Channel, Message
from rankshim.plugin import RANK_PLUGIN

WHERE_SIGNAL = signal.SIGRTMAX - 1
"""Makes a rank write its Python stack to its file `where`."""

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


def place_in_file(item: pytest.Item) -> list[str]:
    """With the path, this names a test even where a plugin has changed its node id."""
    chain = item.listchain()
    file = next(index for index, node in enumerate(chain) if isinstance(node, pytest.File))
    return [node.name for node in chain[file + 1 :]]


def world_size() -> int | None:
    """Under another MPI's launcher each rank is alone, and a test would pass without meaning."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD.size if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


class Rank:
    __name__ = RANK_PLUGIN

    def __init__(self, channel: Channel, temp_folder: Path) -> None:
        self.channel = channel
        self.temp_folder = temp_folder
        self.stdout = sys.stdout
        self.libc = ctypes.CDLL(None)
        self.unopened: dict[str, list[pytest.File]] = defaultdict(list)
        self.is_listing_files = True
        self.items: dict[tuple[str, ...], pytest.Item] = {}
        self.collection_errors: list[str] = []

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

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        sys.stdout = self.stdout
        paths = dict.fromkeys(argument.split("::")[0] for argument in session.config.args)
        session.perform_collect(list(paths))
        self.is_listing_files = False
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        """Leaves each file unimported until one of its tests is asked for."""
        if not (self.is_listing_files and isinstance(collector, pytest.File)):
            return None
        self.unopened[str(collector.path)].append(collector)
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.collection_errors.append(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # pytest and Python collect garbage many times as they end; spare them pytest's own objects.
        gc.freeze()
        gc.enable()
        with contextlib.suppress(EOFError):
            while True:
                for request in self.channel.read():
                    self.serve(session, request)
        # Raising here gives the exit code by which the parent learns of a failed teardown.
        session._setupstate.teardown_exact(None)
        return True

    def pytest_internalerror(self, excrepr: object) -> None:
        print(excrepr, file=sys.stderr)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        hook = self.config.hook
        self.send(report=hook.pytest_report_to_serializable(config=self.config, report=report))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            what = [warning_message.category.__name__, str(warning_message.message)]
            self.send(warning=[*what, warning_message.filename, warning_message.lineno])

    def send(self, **message: object) -> None:
        """Sends a message after all the output that came before it."""
        self.flush()
        self.channel.send(**message)

    def flush(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        self.libc.fflush(None)

    def serve(self, session: pytest.Session, request: Message) -> None:
        item = self.find(session, request["path"], request["place"])
        if item is None:
            errors = "\n".join(self.collection_errors) or "are its parameters the same every time?"
            self.send(fault=f"could not collect this test: {errors}")
            return
        if request["xfail"]:
            item.add_marker(pytest.mark.xfail(reason=request["xfail"], strict=True))
        self.send(started=True)
        if request["timeout"]:
            faulthandler.dump_traceback_later(request["timeout"], file=2)
        try:
            # A test that ran elsewhere may have come between this one and our last.
            session._setupstate.teardown_exact(item)
        except (Exception, pytest.fail.Exception):
            self.send(trouble=f"a fixture of earlier tests failed:\n{traceback.format_exc()}")
        # pytest keeps the fixtures of whatever the next item lies within.
        following = copy.copy(item) if request["shared"] else None
        if following:
            following.parent = item.listchain()[request["shared"] - 1]
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        except pytest.exit.Exception as request_to_exit:
            self.send(exit=[request_to_exit.msg, request_to_exit.returncode])
        faulthandler.cancel_dump_traceback_later()
        if request["ranks"] and (size := world_size()) not in (None, request["ranks"]):
            self.send(fault=f"is in an MPI world of {size}; is the launcher that of mpi4py's MPI?")
        self.send(done=True)

    def find(self, session: pytest.Session, path: str, place: list[str]) -> pytest.Item | None:
        for file in self.unopened.pop(path, []):
            items = list(session.genitems(file))
            self.items.update({(path, *place_in_file(item)): item for item in items})
            self.config.hook.pytest_collection_modifyitems(
                session=session, config=self.config, items=items
            )
        return self.items.get((path, *place))


def main(folder: Path) -> int:
    gc.disable()  # Until the session has started.
    try:
        setup = json.loads((folder / "setup.json").read_text())
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(setup["address"])
    except OSError as cause:
        sys.exit(f"rankshim: ranks must run on pytest's own host, not {os.uname()[1]}: {cause}")
    own = folder / str(os.getpid())
    own.mkdir()
    # Output goes to files, where it survives a crash and cannot arrive after the test's result.
    to_launcher = {stream: os.dup(fd) for fd, stream in [(1, "stdout"), (2, "stderr")]}
    for fd, stream in enumerate(to_launcher, start=1):
        with (own / stream).open("ab") as file:
            os.dup2(file.fileno(), fd)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)

    number = binary.ask("--explain", "--format=json", f"--rules={os.devnull}", "--", "true")[0]
    channel = Channel(connection)
    channel.send(rank=number["own_rank"], folder=own)
    sys.path[:] = setup["path"]
    rank = Rank(channel, own / "tmp")
    arguments = setup["arguments"]
    end_of_options = arguments.index("--") if "--" in arguments else len(arguments)
    # This package was imported before pytest, which would warn of that.
    arguments[end_of_options:end_of_options] = ["-s", "-Wignore:Module already imported"]
    with connection, (own / "where").open("wb") as where:
        faulthandler.register(WHERE_SIGNAL, where, all_threads=False)
        status = pytest.main(arguments, plugins=[rank])
    if setup["repeat_output"]:
        rank.flush()
        for stream, fd in to_launcher.items():
            with (own / stream).open("rb") as file, open(fd, "wb") as launcher:
                shutil.copyfileobj(file, launcher)
    # Failed tests have been reported; only the session's own trouble is news.
    return status if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR) else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
