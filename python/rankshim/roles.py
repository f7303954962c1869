"""What this process is to the plugin."""

from __future__ import annotations

import pytest

RANK_PLUGIN = "rankshim-rank"
"""The name under which `rankshim.rank` registers itself inside a rank."""

SUITE_RANKS = pytest.StashKey[int]()
"""Set under `--rankshim-ranks`: how many ranks a test gets if it states no count."""


def is_rank(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin(RANK_PLUGIN)
