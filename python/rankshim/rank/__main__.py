"""`python -m rankshim.rank HOST ADDRESS [ROSTER] [--fork]`, which the launcher starts."""

from __future__ import annotations

import gc
import sys

gc.disable()  # Until the session has started.

import pytest  # noqa: E402

from rankshim import fork  # noqa: E402
from rankshim.rank.link import Link  # noqa: E402
from rankshim.rank.session import Rank  # noqa: E402


def main(*words: str) -> int:
    link = Link(*(word for word in words if word != fork.FLAG))
    try:
        (_, welcome), (_, first) = link.channel.receive(), link.channel.receive()
    except EOFError:
        return 0
    rank = Rank(link, welcome, first, may_fork=fork.FLAG in words)
    sys.path[:] = rank.setup["path"]
    status = pytest.main(rank.setup["arguments"], plugins=rank.plugins())
    if rank.reporter.is_collecting:
        # An exit code would bring the launcher's complaints down on pytest's own words.
        rank.reporter.error(f"stopped with pytest's exit code {int(status)}")
        link.send({"done": {"seconds": [0, 0, 0], "in_fork": False}})
        return 0
    # No test's failure counts in this session. A conftest.py that fails it is news only if pytest's
    # own process has not run that file too.
    is_heard_twice = status == pytest.ExitCode.TESTS_FAILED and rank.setup["collected"] is not None
    return 0 if is_heard_twice else status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
