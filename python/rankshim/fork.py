"""The `fork` launcher: `python -m rankshim.fork N COMMAND...` starts N ranks as torchrun would.

Each imports a test's file once, and forks a process for each test: see `rankshim.rank.forks`.
"""

from __future__ import annotations

import os
import sys

FLAG = "--fork"
SIGTERM = 15  # A `signal.py` in the working folder would be imported in the module's place.


def main(size: str, *command: str) -> int:
    # torchrun does the same, and a pool of OpenMP threads does not survive a fork.
    variables = {"OMP_NUM_THREADS": "1", **os.environ}
    variables.update(WORLD_SIZE=size, LOCAL_WORLD_SIZE=size, MASTER_ADDR="127.0.0.1")
    ranks = {
        os.posix_spawnp(command[0], [*command, FLAG], {**variables, "RANK": n, "LOCAL_RANK": n})
        for n in map(str, range(int(size)))
    }
    while ranks:
        pid, status = os.wait()
        ranks.discard(pid)
        if code := os.waitstatus_to_exitcode(status):
            for other in ranks:
                os.kill(other, SIGTERM)
            return code if code > 0 else 128 - code
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
