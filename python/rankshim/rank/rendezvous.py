"""Where torch.distributed's ranks meet, which is a new port for each test."""

from __future__ import annotations

import functools
import os
import socket
import sys
import time
from typing import Any

LONGEST_WAIT = 5


def use_port(port: int) -> None:
    # With torchrun's own store, a test would find the keys of the one before.
    os.environ.update(MASTER_PORT=str(port), TORCHELASTIC_USE_AGENT_STORE="False")
    if torch_module := sys.modules.get("torch.distributed.rendezvous"):
        _spare_torch_its_pause(torch_module)


@functools.cache
def _spare_torch_its_pause(torch_module: Any) -> None:
    """A rank that calls before rank 0 listens would sleep for half a second."""
    if not (create_store := getattr(torch_module, "_create_c10d_store", None)):
        return

    @functools.wraps(create_store)
    def create_when_ready(hostname: str, port: int, rank: int, *rest: Any, **named: Any) -> Any:
        if rank != 0 and str(port) == os.environ.get("MASTER_PORT"):
            _wait_for_listener(port)
        return create_store(hostname, port, rank, *rest, **named)

    torch_module._create_c10d_store = create_when_ready


def _wait_for_listener(port: int) -> None:
    give_up = time.monotonic() + LONGEST_WAIT
    while time.monotonic() < give_up:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.001)
