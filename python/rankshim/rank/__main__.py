"""`python -m rankshim.rank HOST ADDRESS [ROSTER] [--fork]`, which the launcher starts."""

import gc
import os
import sys


def main(*words: str) -> int:
    # `-m` has put the working folder first, where a file may have the name of a standard module.
    if sys.path[0] == os.getcwd():
        del sys.path[0]
    gc.disable()
    import traceback

    import pytest

    from rankshim import fork
    from rankshim.rank.link import Link
    from rankshim.rank.session import Rank

    link = Link(*(word for word in words if word != fork.FLAG))
    try:
        (_, welcome), (_, first) = link.channel.receive(), link.channel.receive()
    except EOFError:
        return 0
    rank = Rank(link, welcome, first, may_fork=fork.FLAG in words)
    sys.path[:], sys.argv[:] = rank.setup["path"], rank.setup["argv"]
    gc.enable()
    try:
        status = pytest.main(rank.setup["arguments"], plugins=rank.plugins())
    except Exception:
        traceback.print_exc()
        status = pytest.ExitCode.INTERNAL_ERROR
    return rank.leave(int(status))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
