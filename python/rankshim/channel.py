"""Messages between pytest and a rank: one JSON object a line, over a local socket."""

from __future__ import annotations

import json
import socket
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._unread = bytearray()

    def send(self, **message: object) -> None:
        self.connection.sendall(json.dumps(message, default=str).encode() + b"\n")

    def read(self) -> list[Message]:
        """Reads once, and gives the messages that this completes. Raises EOFError at the end."""
        try:
            data = self.connection.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self._unread += data
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return [json.loads(line) for line in lines]
