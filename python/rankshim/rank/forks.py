"""Running one test in a fork of this rank, which has imported the test's file."""

from __future__ import annotations

import contextlib
import gc
import mmap
import os
import signal
import struct
import sys
import traceback
import warnings
from collections.abc import Callable

from rankshim.rank.link import STACK_SIGNAL, Link
from rankshim.rank.wear import live_mpi

# CUDA and HIP hold these open from their first call, even from one that only counts devices.
RUNTIME_DEVICES = {"/dev/nvidia-uvm": "CUDA", "/dev/kfd": "HIP"}
RESULT = struct.Struct("?Q")


def obstacle() -> str | None:
    """What an import has done that a fork would not survive."""
    cuda, distributed = sys.modules.get("torch.cuda"), sys.modules.get("torch.distributed")
    if cuda and cuda.is_initialized():
        return "initialised CUDA or HIP"
    if distributed and distributed.is_available() and distributed.is_initialized():
        return "made a process group"
    if live_mpi():
        return "initialised MPI"
    with contextlib.suppress(OSError):
        for entry in os.scandir("/proc/self/fd"):
            if runtime := RUNTIME_DEVICES.get(os.readlink(entry)):
                return f"initialised {runtime}"
    return None


def run(link: Link, work: Callable[[], int]) -> int:
    """Gives the count that `work` gave, or 0 if the fork died."""
    # Whatever is still buffered would be written by both processes.
    link.begin_preparing()
    # No exit code could tell a fork that has finished from one whose test has exited.
    result = mmap.mmap(-1, RESULT.size)
    # Or else a collection in the fork would copy every page that it looks at.
    gc.freeze()
    with warnings.catch_warnings():
        # Python warns of any thread, even of a BLAS library's, which sees to forks itself.
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid == 0:
        _work_and_exit(work, result)
    signal.signal(STACK_SIGNAL, lambda *_: os.kill(pid, STACK_SIGNAL))
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    link.print_stack_on_signal()
    has_finished, count = RESULT.unpack_from(result)
    if not has_finished:
        link.send({"died": {"Code": code} if code >= 0 else {"Signal": -code}})
    return int(count)


def _work_and_exit(work: Callable[[], int], result: mmap.mmap) -> None:
    try:
        RESULT.pack_into(result, 0, True, work())
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0 if result[0] else 1)
