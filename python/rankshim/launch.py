"""One launch of ranks under the binary, which serves tests until it is closed."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import socket
import struct
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from rankshim import binary
from rankshim.channel import Channel, Message
from rankshim.plans import Job

POLL_S = 0.05


class Tail:
    """Reads what is added to a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def read(self) -> Iterator[bytes]:
        with contextlib.suppress(FileNotFoundError):
            end = self._path.stat().st_size
            if end > self._offset:
                with self._path.open("rb") as file:
                    file.seek(self._offset)
                    while self._offset < end and (piece := file.read(1 << 20)):
                        self._offset += len(piece)
                        yield piece


@dataclass(eq=False)
class Rank:
    channel: Channel
    pid: int
    number: int = -1
    output: dict[str, Tail] | None = None
    """None until it has introduced itself."""
    where: Tail | None = None


class Launch:
    def __init__(self, job: Job, config: pytest.Config, env: dict[str, str]) -> None:
        self.holds_gpus = bool(job.gpus)
        self.is_busy = False
        self.ranks: list[Rank] = []
        self._size = job.ranks or 1
        self._folder: Path = config._tmp_path_factory.mktemp("ranks")  # type: ignore[attr-defined]
        # An abstract address has no length problem, and leaves nothing behind.
        address = f"\0rankshim-{uuid.uuid4()}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address)
        self._listener.listen(self._size)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        setup = {
            "address": address,
            "arguments": config.invocation_params.args,
            "path": sys.path,
            "repeat_output": job.watches_output,
        }
        (self._folder / "setup.json").write_text(json.dumps(setup, default=os.fspath))

        # The rules were applied test by test, but only the binary can judge a test's output.
        flags = binary.flags(config) if job.watches_output else [f"--rules={os.devnull}"]
        flags += [f"--log-dir={self._folder}", "--timeout=0", "--retries=0", "--keep-children=0"]
        flags += ["--no-banner", "--quiet=0", f"--name={job.name}"]
        flags += [] if job.gpus is None else [f"--gpus={job.gpus}"]
        command = [*job.command, "-m", "rankshim.rank", str(self._folder)]
        self.output = Tail(self._folder / "launcher")
        with (self._folder / "launcher").open("wb") as output:
            self._shim = subprocess.Popen(
                [binary.path(), *flags, "--", *command],
                cwd=config.invocation_params.dir,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def has_ended(self) -> bool:
        return self._shim.poll() is not None

    @property
    def is_ready(self) -> bool:
        return sum(rank.output is not None for rank in self.ranks) == self._size

    def listen(self) -> Iterator[tuple[Rank, Message]]:
        """Waits a moment for the ranks' messages. A rank's end is the message `{"gone": True}`."""
        for key, _ in self._selector.select(POLL_S):
            rank: Rank | None = key.data
            if rank is None:
                self._accept()
                continue
            try:
                messages = rank.channel.read()
            except EOFError:
                self._selector.unregister(key.fileobj)
                messages = [{"gone": True}]
            for message in messages:
                if "folder" in message:
                    self._introduce(rank, message)
                else:
                    yield rank, message

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, user, _group = struct.unpack("iII", credentials)
        if user != os.geteuid():
            connection.close()
            return
        self.ranks.append(Rank(Channel(connection), pid))
        self._selector.register(connection, selectors.EVENT_READ, self.ranks[-1])

    def _introduce(self, rank: Rank, message: Message) -> None:
        rank.number = message["rank"] or 0
        rank.output = {name: Tail(Path(message["folder"], name)) for name in ("stdout", "stderr")}
        rank.where = Tail(Path(message["folder"], "where"))
        if self.is_ready:
            # Under a launcher whose variables the binary does not know, any order has to do.
            self.ranks.sort(key=lambda rank: rank.number)
            for number, each in enumerate(self.ranks):
                each.number = number

    def send(self, **request: object) -> None:
        for rank in self.ranks:
            with contextlib.suppress(ConnectionError):
                rank.channel.send(**request)

    def time_out(self) -> None:
        """Has the binary write its hang report and end the ranks."""
        self._shim.send_signal(signal.SIGVTALRM)
        self._shim.wait()

    def close(self, patience_s: float) -> None:
        """Lets the ranks finish their session, and times them out if they take too long."""
        for rank in self.ranks:
            with contextlib.suppress(OSError):
                rank.channel.connection.shutdown(socket.SHUT_WR)
        give_up = time.monotonic() + patience_s
        # Popen.wait would look only every 50 ms, which each fresh test would pay.
        while not self.has_ended and time.monotonic() < give_up:
            time.sleep(0.002)
        self.time_out()

    def kill(self) -> None:
        self._shim.terminate()
        self._shim.wait()
        self._selector.close()
        for connection in [self._listener, *(rank.channel.connection for rank in self.ranks)]:
            connection.close()

    def record(self) -> dict[str, Any]:
        """The binary's record of the launch."""
        for path in self._folder.glob("*.rankshim.json"):
            with contextlib.suppress(ValueError):
                return dict(json.loads(path.read_text()))
        return {"verdict": "error", "reason": f"exit code {self._shim.returncode}", "gpus": []}
