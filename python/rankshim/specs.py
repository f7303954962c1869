"""Describing a test to the service, by its marks and pytest's options."""

from __future__ import annotations

from typing import Any

import pytest

from rankshim import foreign_marks, marks, reruns
from rankshim.messages import Spec, as_text
from rankshim.roles import SUITE_RANKS


def describe(item: pytest.Item) -> Spec:
    spec = Spec(name=as_text(item.nodeid))
    option = item.config.option
    marked = {mark.name for mark in item.iter_markers()}
    if "gpus" in marked and (gpus := marks.gpus(item)) is not None:
        spec["gpus"] = gpus
    find_ranks = foreign_marks.ranks if SUITE_RANKS in item.config.stash else marks.ranks
    if ranks := find_ranks(item):
        spec.update({"ranks": ranks.count, "fresh": option.rankshim_fresh or bool(ranks.fresh)})
        if ranks.timeout is not None:
            spec["timeout"] = str(ranks.timeout)
        if ranks.threads is not None:
            spec["threads"] = ranks.threads
    elif option.rankshim_isolate and isinstance(item, pytest.Function):
        spec.update({"isolated": True, "fresh": option.rankshim_fresh})
    if runs_elsewhere(spec) and (limit := _pytest_timeouts_limit(item)) is not None:
        if "timeout" in marked:
            spec.setdefault("timeout", str(limit))
        else:
            spec["default_timeout"] = str(limit)
    if runs_elsewhere(spec) and (retries := reruns.count(item)):
        spec["retries"] = retries
    return spec


def runs_elsewhere(spec: Spec) -> bool:
    return "ranks" in spec or "isolated" in spec


def _pytest_timeouts_limit(item: pytest.Item) -> float | None:
    # Its hook tells the limit too late for a `func_only` one.
    plugin: Any = item.config.pluginmanager.get_plugin("timeout")
    settings = getattr(plugin, "_get_item_settings", None)
    return settings(item).timeout if settings else None
