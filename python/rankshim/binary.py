"""Finding the rankshim binary, and asking it things."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import pytest

LONGEST_NAME = 4096
LOG_DIR_VARIABLES = ("RANKSHIM_LOG_DIR", "ROCSHMEM_TEST_LOG_DIR", "LOG_DIR")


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


def ask(*arguments: str, stdin: str = "", folder: Path | None = None) -> list[Any]:
    """The JSON lines that one of the binary's tools prints."""
    done = subprocess.run(
        [path(), *arguments], input=stdin.encode(), capture_output=True, cwd=folder, check=False
    )
    complaints = done.stderr.decode(errors="replace")
    if done.returncode != 0:
        raise pytest.UsageError(complaints.strip())
    sys.stderr.write(complaints)
    return list(json.loads(b"[" + done.stdout.strip().replace(b"\n", b",") + b"]"))


def flags(config: pytest.Config) -> list[str]:
    """The options that follow from pytest's own."""
    chosen = []
    start = config.invocation_params.dir
    if rules := config.option.rankshim_rules:
        chosen.append(f"--rules={start / rules}")
    elif rules := config.getini("rankshim_rules"):
        chosen.append(f"--rules={(config.inipath.parent if config.inipath else start) / rules}")
    elif rules := os.environ.get("RANKSHIM_RULES"):
        chosen.append(f"--rules={start / rules}")
    # Absolute, since tests change folder; and by default not among the sources.
    folder = next(filter(None, map(os.environ.get, LOG_DIR_VARIABLES)), None)
    chosen.append(f"--log-dir={start / folder if folder else config.rootpath / 'rankshim-logs'}")
    return chosen


def name_of(item: pytest.Item) -> str:
    """The node id, cut to the binary's limit if a long parameter takes it past that."""
    name = item.nodeid.encode(errors="backslashreplace")
    if len(name) > LONGEST_NAME:
        name = name[: LONGEST_NAME - 64] + hashlib.sha256(name).hexdigest().encode()
    return name.decode(errors="ignore")
