"""Messages over a local socket, as one line of JSON each."""

from __future__ import annotations

import json
import socket
from typing import Any


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._unsent = b""

    def queue(self, **message: object) -> None:
        """Leaves a message to go with the next one, which spares the peer a wake-up."""
        self._unsent += json.dumps(message).encode() + b"\n"

    def send(self, **message: object) -> None:
        self.queue(**message)
        lines, self._unsent = self._unsent, b""
        self._connection.sendall(lines)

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
