"""pytest-rerunfailures' wishes. The service carries them out, since all ranks must rerun as one."""

from __future__ import annotations

import time
from typing import Any

import pytest

PLUGIN = "rerunfailures"


def _plugin(item: pytest.Item) -> Any:
    return item.config.pluginmanager.get_plugin(PLUGIN)


def count(item: pytest.Item) -> int:
    if not (plugin := _plugin(item)):
        return 0
    # A condition in a string or a function is for the rank that fails.
    mark = item.get_closest_marker("flaky")
    is_ruled_out = mark is not None and not mark.kwargs.get("condition", True)
    return 0 if is_ruled_out else max(plugin.get_reruns_count(item) or 0, 0)


def begin_attempt(item: pytest.Item, attempt: int) -> None:
    if _plugin(item):
        vars(item)["execution_count"] = attempt
    if attempt > 1 and count(item):
        time.sleep(_plugin(item).get_reruns_delay(item))


def are_forbidden(item: pytest.Item) -> bool:
    """By `only_rerun`, `rerun_except` or `condition`, for the failure that has just come."""
    if not count(item):
        return False
    plugin = _plugin(item)
    failures = getattr(plugin, "_get_reruns_condition_failures", None)
    holds = plugin.get_reruns_condition(item, *([failures(item)] if failures else []))
    return not holds or any(getattr(item, "_terminal_errors", {}).values())
