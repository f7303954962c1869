"""Telling whether a rank is waiting for another, once that other has left the test early."""

from __future__ import annotations

import contextlib
import linecache
import os
import re

from rankshim.launch import Rank
from rankshim.rank import WHERE_SIGNAL

INNERMOST_FRAME = re.compile(r'File "(.*)", line (\d+)')

# The calls of mpi4py and torch.distributed that need another rank.
BLOCKING_CALL = re.compile(
    r"\.(all_?)?(barrier|bcast|broadcast|reduce|gather|scatter|scan|to_?all|s?send|recv|wait|probe"
    r"|fence|split|dup)\w*\(",
    re.IGNORECASE,
)


class Stragglers:
    def __init__(self) -> None:
        self._last_seen: dict[Rank, str | None] = {}

    def are_all_waiting(self, ranks: list[Rank]) -> bool:
        """Whether each was in one blocking call at the last two looks. Also takes the next look."""
        seen = {rank: _blocking_place(rank) for rank in ranks}
        waiting = all(place and place == self._last_seen.get(rank) for rank, place in seen.items())
        self._last_seen = seen
        for rank in ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(rank.pid, WHERE_SIGNAL)
        return waiting


def _blocking_place(rank: Rank) -> str | None:
    stack = b"".join(rank.where.read()).decode(errors="replace") if rank.where else ""
    frame = INNERMOST_FRAME.search(stack)
    is_blocking = frame and BLOCKING_CALL.search(linecache.getline(frame[1], int(frame[2])))
    return stack if is_blocking else None
