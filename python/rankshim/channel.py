"""Messages as one line of JSON each."""

from __future__ import annotations

import socket
from abc import ABC, abstractmethod
from json import JSONDecoder, JSONEncoder
from typing import Any

# Made once, which is quicker, and out of reach of a test that mocks the module.
_dumps = JSONEncoder(default=str, separators=(",", ":")).encode
_raw_decode = JSONDecoder().raw_decode


def decode(text: str) -> Any:
    return _raw_decode(text)[0]


def encode(value: object) -> str:
    """As JSON, with text in place of whatever JSON cannot hold."""
    try:
        return _dumps(value)
    except TypeError:
        return _dumps(_with_text_keys(value))


def _with_text_keys(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _with_text_keys(each) for key, each in value.items()}
    return [_with_text_keys(each) for each in value] if isinstance(value, list | tuple) else value


class Channel(ABC):
    def __init__(self) -> None:
        self._unsent: list[str] = []

    @abstractmethod
    def _write(self, lines: bytes) -> None: ...

    @abstractmethod
    def _read_line(self) -> bytes:
        """Waits for a line. At the end there is no newline."""

    def queue(self, **message: object) -> None:
        """Leaves a message to go with the next one, which spares the peer a wake-up."""
        self._unsent += _dumps(message), "\n"

    def send(self, **message: object) -> None:
        self.queue(**message)
        lines, self._unsent = self._unsent, []
        self._write("".join(lines).encode())

    def receive(self) -> tuple[str, Any]:
        """Waits for a message, and gives its kind and body. Raises EOFError at the end."""
        line = self._read_line()
        if not line.endswith(b"\n"):
            raise EOFError
        ((kind, body),) = decode(line.decode()).items()
        return kind, body


class SocketChannel(Channel):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connection = connection
        self._lines = connection.makefile("rb")

    def _write(self, lines: bytes) -> None:
        self._connection.sendall(lines)

    def _read_line(self) -> bytes:
        try:
            return self._lines.readline()
        except ConnectionError:
            return b""

    def close(self) -> None:
        self._lines.close()
        self._connection.close()
