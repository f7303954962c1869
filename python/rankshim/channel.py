"""Messages over a local socket, as one line of JSON each."""

from __future__ import annotations

import json
import socket
from typing import Any


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb")

    def send(self, **message: object) -> None:
        self._connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> tuple[str, Any]:
        """Waits for a message, and gives its kind and body. Raises EOFError at the end."""
        try:
            line = self._lines.readline()
        except ConnectionError:
            line = b""
        if not line.endswith(b"\n"):
            raise EOFError
        ((kind, body),) = json.loads(line).items()
        return kind, body

    def close(self) -> None:
        self._lines.close()
        self._connection.close()
