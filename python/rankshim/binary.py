"""Finding the rankshim binary, and asking it things."""

from __future__ import annotations

import functools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from typing import Any

import pytest


@functools.cache
def path() -> str:
    """The binary that was installed with this package, else one on PATH."""
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
        *os.get_exec_path(),
    ]
    found = shutil.which("rankshim", path=os.pathsep.join(folders))
    if found is None:
        raise pytest.UsageError(f"the rankshim binary is neither in {folders[0]} nor on PATH")
    return os.path.abspath(found)


def ask(*arguments: str) -> Any:
    """The JSON that one of the binary's tools prints."""
    done = subprocess.run([path(), *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    complaints = done.stderr.decode(errors="replace")
    if done.returncode != 0:
        raise pytest.UsageError(complaints.strip())
    sys.stderr.write(complaints)
    return json.loads(done.stdout)
