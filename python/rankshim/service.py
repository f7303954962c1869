"""pytest's side of `rankshim --serve`, which plans, runs, judges and records the tests."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from rankshim import binary
from rankshim.channel import SocketChannel
from rankshim.messages import (
    Decision,
    Leftovers,
    Planned,
    RankOrder,
    RankSetup,
    Session,
    Spec,
    as_bytes,
    as_text,
)
from rankshim.roles import SUITE_RANKS

DEFAULT_LAUNCHER = "mpiexec"


def start(
    config: pytest.Config, command: tuple[Spec, list[str]] | None = None, **popen: Any
) -> tuple[subprocess.Popen[Any], SocketChannel]:
    """Starts a service for this session, or one that only runs `command`."""
    ours, its = socket.socketpair()
    with its:
        process = subprocess.Popen([binary.path(), "--serve"], stdin=its.fileno(), **popen)
    channel = SocketChannel(ours)
    with contextlib.suppress(ConnectionError):
        channel.send(session=_session(config), command=command)
    return process, channel


def _session(config: pytest.Config) -> Session:
    # The service may be asked about an outer job before pytest has finished with its arguments.
    option = config.option if hasattr(config.option, "rankshim") else config.known_args_namespace
    rules = option.rankshim_rules
    if not rules and (rules := config.getini("rankshim_rules")) and config.inipath:
        rules = config.inipath.parent / rules
    launcher = shlex.split(option.rankshim_launcher or config.getini("rankshim_launcher"))
    if not launcher and SUITE_RANKS in config.stash:
        program = config.getini("mpi_executable") or DEFAULT_LAUNCHER
        launcher = [program, *(config.getini("mpi_command_line_args") or [])]
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return Session(
        start=as_bytes(config.invocation_params.dir),
        root=as_bytes(config.rootpath),
        rules=as_bytes(rules) if rules else None,
        launcher=[as_bytes(word) for word in launcher or [DEFAULT_LAUNCHER]],
        python=[as_bytes(word) for word in (sys.executable, *flags)],
        start_timeout=str(config.getini("rankshim_start_timeout")),
        echo=getattr(option, "capture", "no") == "no",
        ignore_xfail=getattr(option, "runxfail", False),
    )


class Service:
    """Started when first asked something, and again if a request was interrupted."""

    def __init__(self, config: pytest.Config) -> None:
        self.holds_gpus = False
        self.is_busy = False
        """Whether tests are under way, so that `next_decision` is all that can be asked."""
        self.troubles: list[str] = []
        """What went wrong on ranks between tests, for the next teardown to report."""
        self.warnings: list[tuple[int, str]] = []
        """Each for the earlier case of that number."""
        self._config = config
        self._running: tuple[subprocess.Popen[Any], SocketChannel] | None = None
        self._case = 0
        self._outer_ranks: int | None = None
        self._environment: object = None
        config.add_cleanup(self.stop)

    def outer_ranks(self) -> int | None:
        """The size of the job that pytest itself is a rank of."""
        with self._conversation():
            return self._outer_ranks

    def plan(self, tests: list[Spec]) -> list[Planned]:
        with self._conversation() as channel:
            channel.send(plan=tests)
            return list(self._reply(channel)[1])

    def collect(self, test: Spec, setup: RankSetup) -> Decision:
        with self._conversation() as channel:
            self._share_environment(channel, setup)
            channel.send(collect={"case": self._case + 1, "test": test, "data": "null"})
        self.is_busy = True
        return self.next_decision()

    def note_failed_collection(self, test: Spec, reason: str) -> None:
        self._ask(collection_failed={"test": test, "reason": as_text(reason)})

    def begin(self, tests: list[tuple[Spec, RankOrder]], setup: RankSetup) -> None:
        """The service may stop after any of them, and is then no longer busy."""
        errands = [
            {"case": case, "test": test, "data": json.dumps(order)}
            for case, (test, order) in enumerate(tests, self._case + 1)
        ]
        with self._conversation() as channel:
            self._share_environment(channel, setup)
            channel.send(run=errands)
        self.is_busy = True

    def next_decision(self) -> Decision:
        self._case += 1
        with self._conversation() as channel:
            while True:
                kind, body = self._reply(channel)
                if kind == "output" and body["case"] == self._case:
                    print(body["text"], end="", file=getattr(sys, body["stream"]), flush=True)
                elif kind == "decided" and body["decision"]["case"] == self._case:
                    self._note(body["leftovers"])
                    self.is_busy = not body["is_last"]
                    decision: Decision = body["decision"]
                    return decision

    def skip(self, test: Spec, reason: str) -> None:
        self._ask(skip={"test": test, "reason": as_text(reason)})

    def release_gpus(self, following: Spec | None) -> None:
        if self.holds_gpus:
            self._ask(release={"next": following})

    def close_launches(self, *, cut_short: bool) -> None:
        if self.is_busy:
            self.stop()
        elif self._running and self._running[0].poll() is None:
            self._ask(close={"cut_short": cut_short})

    def stop(self) -> None:
        """Cancels whatever is still under way, and waits for that."""
        if self._running:
            (process, channel), self._running = self._running, None
            self._environment, self.holds_gpus, self.is_busy = None, False, False
            channel.close()
            process.terminate()
            process.wait()

    def _ask(self, **request: object) -> None:
        with self._conversation() as channel:
            channel.send(**request)
            self._note(self._reply(channel)[1])

    @contextlib.contextmanager
    def _conversation(self) -> Iterator[SocketChannel]:
        if self._running and not self.is_busy and self._running[0].poll() is not None:
            self.stop()
        try:
            if self._running is None:
                # `os.environ` lacks what MPI has set, if a plugin or a test file initialised it.
                folder = self._config.invocation_params.dir
                self._running = start(self._config, cwd=folder, env=os.environ)
                self._outer_ranks = self._reply(self._running[1])[1]["outer_ranks"]
            yield self._running[1]
        except (EOFError, ConnectionError):
            self.stop()
            raise pytest.UsageError("rankshim: the service ended unexpectedly") from None
        except BaseException:
            self.stop()
            raise

    def _reply(self, channel: SocketChannel) -> tuple[str, Any]:
        kind, body = channel.receive()
        if kind == "refused":
            raise pytest.UsageError(f"rankshim: {body}")
        return kind, body

    def _note(self, leftovers: Leftovers) -> None:
        self.holds_gpus = leftovers["holds_gpus"]
        self.troubles += leftovers["troubles"]
        self.warnings += leftovers["warnings"]

    def _share_environment(self, channel: SocketChannel, setup: RankSetup) -> None:
        # With a seed each, ranks would order a set of parameters differently.
        # Iterating over `os.environb` would check each name and value again, for each test.
        variables = {b"PYTHONHASHSEED": b"0", **vars(os.environb)["_data"]}
        variables.pop(b"PYTEST_CURRENT_TEST", None)
        if self._environment != (variables, setup):
            self._environment = (variables, setup)
            words = [as_bytes(name + b"=" + value) for name, value in variables.items()]
            channel.send(environment={"variables": words, "data": json.dumps(setup)})
