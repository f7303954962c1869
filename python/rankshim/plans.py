"""Asking the service, in one request, what is to become of each collected test."""

from __future__ import annotations

import gc

import pytest

from rankshim import specs
from rankshim.service import Service

HAS_XFAIL_RULE = pytest.StashKey[bool]()


def apply(config: pytest.Config, items: list[pytest.Item], collected: list[pytest.Item]) -> None:
    """`collected` holds the deselected tests too."""
    # On a large suite, collections over pytest's heap would take longer than the work.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        _apply(config, items, collected)
    finally:
        if was_collecting:
            gc.enable()


def _apply(config: pytest.Config, items: list[pytest.Item], collected: list[pytest.Item]) -> None:
    service = Service(config)
    described = [specs.describe(item) for item in items]
    for plan in service.plan(described):
        item, spec = items[plan["index"]], described[plan["index"]]
        if plan["skip"] is not None:
            is_pinned = config.option.rankshim_workers == "pin" and (plan["gpus_needed"] or 0) > 1
            hint = " (--rankshim-workers=pin gives each worker one GPU)" if is_pinned else ""
            item.add_marker(pytest.mark.skip(reason=plan["skip"] + hint))
        elif plan["xfail"] is not None and not specs.runs_elsewhere(spec):
            item.add_marker(pytest.mark.xfail(reason=plan["xfail"], strict=True))
            item.stash[HAS_XFAIL_RULE] = True
    pairs = zip(items, described, strict=True)
    elsewhere = {item: spec for item, spec in pairs if specs.runs_elsewhere(spec)}
    if not elsewhere:
        service.stop()
        return
    from rankshim.dispatch import Dispatcher

    config.pluginmanager.register(Dispatcher(config, service, elsewhere, collected))
