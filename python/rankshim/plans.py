"""Asking the service, in one request, what is to become of each collected test."""

from __future__ import annotations

import contextlib
import gc
from collections import Counter
from collections.abc import Iterable, Iterator

import pytest

from rankshim import specs
from rankshim.messages import Spec
from rankshim.service import Service

HAS_XFAIL_RULE = pytest.StashKey[bool]()


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """On a large suite, collections over pytest's heap would take longer than the work."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def apply(config: pytest.Config, items: list[pytest.Item], collected: list[pytest.Item]) -> None:
    """For the tests that this process collected. `collected` holds the deselected ones too."""
    service = Service(config)
    with without_garbage_collection():
        elsewhere = mark_as_planned(config, service, {item: specs.describe(item) for item in items})
    if not elsewhere:
        service.stop()
        return
    from rankshim import places, snapshots
    from rankshim.dispatch import Dispatcher
    from rankshim.rank_setup import SetupMaker

    snapshots.keep_unused(config)
    places.assign(dict.fromkeys([*collected, *items]))
    config.pluginmanager.register(Dispatcher(service, elsewhere, SetupMaker(config, collected)))


def mark_as_planned(
    config: pytest.Config, service: Service, described: dict[pytest.Item, Spec]
) -> dict[pytest.Item, Spec]:
    """Marks the tests that are to skip or fail, and gives those that run in other processes."""
    _number_namesakes(described.values())
    if outer_ranks := service.outer_ranks():
        _run_in_place(config, described, outer_ranks)
        elsewhere = {}
    else:
        elsewhere = {item: spec for item, spec in described.items() if specs.runs_elsewhere(spec)}
    # The service plans each test that it runs anyway. Asking now is for mistakes and for `pin`.
    is_pinning = config.option.rankshim_workers == "pin"
    items = [
        item
        for item, spec in described.items()
        if item not in elsewhere or "timeout" in spec or is_pinning
    ]
    for plan in service.plan([described[item] for item in items]):
        item = items[plan["index"]]
        if plan["skip"] is not None:
            is_pinned = is_pinning and (plan["gpus_needed"] or 0) > 1
            hint = " (--rankshim-workers=pin gives each worker one GPU)" if is_pinned else ""
            item.add_marker(pytest.mark.skip(reason=plan["skip"] + hint))
        elif plan["xfail"] is not None and item not in elsewhere:
            item.add_marker(pytest.mark.xfail(reason=plan["xfail"], strict=True))
            item.stash[HAS_XFAIL_RULE] = True
    return elsewhere


def _number_namesakes(described: Iterable[Spec]) -> None:
    """Or else one's record would replace the other's."""
    seen: Counter[str] = Counter()
    for spec in described:
        seen[spec["name"]] += 1
        if (number := seen[spec["name"]]) > 1:
            spec["name"] += f"[#{number}]"


def _run_in_place(config: pytest.Config, described: dict[pytest.Item, Spec], size: int) -> None:
    """Under `mpiexec pytest` this process is a rank already, and can launch nothing."""
    from rankshim.fixtures import SharedFolder, folder_of_rank_zero

    if any("ranks" in spec for spec in described.values()):
        SharedFolder(folder_of_rank_zero).register_once(config)
    for item, spec in described.items():
        if (ranks := spec.get("ranks", size)) != size:
            reason = f"needs {ranks} rank{'s' * (ranks > 1)}, but pytest itself runs on {size}"
            item.add_marker(pytest.mark.skip(reason=reason))
