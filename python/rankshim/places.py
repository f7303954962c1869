"""Naming a test in a way that pytest's own process and the ranks agree on."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import pytest

from rankshim.roles import SUITE_RANKS

PLACE = pytest.StashKey[list[str]]()
"""With the path, this names a test even where a plugin has changed its node id."""
ADDRESS = re.compile(" at 0x[0-9a-f]+")
"""With `ids=str` a name may hold an object's, which differs from process to process."""


def assign(collected: Iterable[pytest.Item]) -> None:
    """`collected` is in the order of collection, which tells tests of one name apart."""
    in_collector: Counter[object] = Counter()
    namesakes: dict[object, dict[object, int]] = defaultdict(dict)
    for item in collected:
        file, place = _file_and_names(item)
        in_collector[(file, *place)] += 1
        # A file that is named twice is collected twice, but holds the same tests both times.
        numbers = namesakes[(item.path, *place)]
        number = numbers.setdefault((type(file), in_collector[(file, *place)]), len(numbers) + 1)
        if number > 1:
            place[-1] += f"[#{number}]"
        item.stash[PLACE] = place


def _file_and_names(item: pytest.Item) -> tuple[object, list[str]]:
    chain = item.listchain()
    at = next((index for index, node in enumerate(chain) if isinstance(node, pytest.File)), 0)
    *collectors, name = (node.name for node in chain[at + 1 :])
    # A stand-in for a method has its class in its name.
    names = [name] if isinstance(item, pytest.Function) else name.split("::")
    # Only a whole suite is collected alike everywhere, so that numbers can tell these apart.
    if " at 0x" in name and SUITE_RANKS in item.config.stash:
        names = [ADDRESS.sub("", each) for each in names]
    return chain[at], collectors + names


def full_name(nodeid: str, place: list[str]) -> str:
    return "::".join([nodeid.partition("::")[0], *place])


def function_at(place: list[str]) -> tuple[str, ...]:
    """The same for all of a function's parameters."""
    return (*place[:-1], place[-1].partition("[")[0])
