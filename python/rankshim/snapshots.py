"""syrupy, in a session whose tests run in several processes."""

from __future__ import annotations

import fcntl
import os
from typing import Any

import pytest


def keep_unused(config: pytest.Config) -> None:
    """A snapshot that this process has not used may be that of a test which another has run."""
    if hasattr(config, "_syrupy"):
        # Only the latest releases have an option for this, and they scold whoever uses it.
        patch = pytest.MonkeyPatch()
        patch.setattr("syrupy.report.SnapshotReport.unused", property(lambda _: []))
        config.add_cleanup(patch.undo)


def save(config: pytest.Config) -> None:
    """syrupy would wait for the session's end, which a rank may not live to see."""
    syrupy: Any = getattr(config, "_syrupy", None)
    if syrupy and config.option.update_snapshots:
        folder = os.open(config.rootpath, os.O_RDONLY)
        try:
            # The ranks read and rewrite the same files.
            fcntl.flock(folder, fcntl.LOCK_EX)
            syrupy.flush_snapshot_write_queue()
        finally:
            os.close(folder)
