"""A rank's way to the service: a socket on pytest's own host, and files from any other."""

from __future__ import annotations

import ctypes
import faulthandler
import io
import os
import signal
import socket
import sys
import time
from pathlib import Path

from rankshim.channel import Channel, SocketChannel
from rankshim.messages import as_bytes

STACK_SIGNAL = signal.SIGRTMAX - 1
SHORTEST_PAUSE, LONGEST_PAUSE = 0.0005, 0.05


class Link:
    def __init__(self, host: str, address: str, roster: str | None = None) -> None:
        self.channel = _connect(host, address, roster)
        self.case = 0
        """The one that our messages are about."""
        self._is_preparing = True
        self._streams = sys.stdout, sys.stderr
        self._stack_stream = os.dup(2)
        self._flush_c_streams = ctypes.CDLL(None).fflush
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        self.print_stack_on_signal()
        variables = [as_bytes(name + b"=" + value) for name, value in os.environb.items()]
        self.channel.send(hello={"variables": variables, "stack_signal": STACK_SIGNAL})

    def print_stack_on_signal(self) -> None:
        faulthandler.unregister(STACK_SIGNAL)
        faulthandler.register(STACK_SIGNAL, self._stack_stream)

    def begin_preparing(self) -> None:
        """The time until `begin_test` is not the test's."""
        self._is_preparing = True
        self.send("preparing")

    def begin_test(self, xfail: str | None) -> None:
        # Each message costs a quick test a tenth of its time, so the usual start goes unsaid.
        if self._is_preparing or xfail is not None:
            self.send({"started": {"xfail": xfail}})
        self._is_preparing = False

    def queue(self, step: object) -> None:
        self.channel.queue(progress={"case": self.case, "step": step})

    def send(self, step: object) -> None:
        """Sends a message after all the output that came before it."""
        for stream in self._streams:
            if not stream.closed:
                stream.flush()
        self._flush_c_streams(None)
        self.channel.send(progress={"case": self.case, "step": step})


def _connect(host: str, address: str, roster: str | None) -> Channel:
    """Also takes over our streams: through the launcher, output could come after the result."""
    our_host = os.uname().nodename
    try:
        if roster and our_host != host:
            return _FileChannel(Path(roster, f"{our_host}.{os.getpid()}"))
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(f"\0{address}")
        _, (stdout, stderr), _, _ = socket.recv_fds(connection, 1, 2)
    except (OSError, ValueError) as cause:
        advice = "its log folder must be shared" if roster else "the launcher's words name no other"
        sys.exit(f"rankshim: a rank on {our_host} cannot reach pytest on {host}; {advice}: {cause}")
    _redirect(stdout, stderr)
    return SocketChannel(connection)


def _redirect(stdout: int, stderr: int) -> None:
    for file, stream in [(stdout, 1), (stderr, 2)]:
        os.dup2(file, stream)
        os.close(file)


class _FileChannel(Channel):
    """`src/cases/ranks/far.rs` is the other side. NFS sends what was written when a file is
    closed, and asks for news when one is opened."""

    def __init__(self, stem: Path) -> None:
        super().__init__()
        self._said, self._told = f"{stem}.said", f"{stem}.told"
        self._read = 0
        new = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
        os.close(os.open(self._told, new, 0o600))
        _redirect(os.open(f"{stem}.stdout", new, 0o600), os.open(f"{stem}.stderr", new, 0o600))
        self._streams = [os.dup(1), os.dup(2)]

    def _write(self, lines: bytes) -> None:
        for stream in self._streams:
            os.close(os.dup(stream))
        with io.BufferedWriter(io.FileIO(self._said, "a")) as said:
            said.write(lines)

    def _read_line(self) -> bytes:
        began = time.monotonic()
        while True:
            try:
                with io.BufferedReader(io.FileIO(self._told)) as told:
                    told.seek(self._read)
                    line = told.readline()
            except FileNotFoundError:
                return b""
            if line.endswith(b"\n"):
                self._read += len(line)
                return b"" if line == b"\n" else line
            time.sleep(min(max((time.monotonic() - began) / 8, SHORTEST_PAUSE), LONGEST_PAUSE))
