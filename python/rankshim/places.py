"""Naming a test in a way that pytest's own process and the ranks agree on."""

from __future__ import annotations

import pytest


def place_in_file(item: pytest.Item) -> list[str]:
    """With the path, this names a test even where a plugin has changed its node id."""
    chain = item.listchain()
    file = next((index for index, node in enumerate(chain) if isinstance(node, pytest.File)), 0)
    *collectors, name = (node.name for node in chain[file + 1 :])
    # A stand-in for a method has its class in its name.
    return (
        [*collectors, name] if isinstance(item, pytest.Function) else collectors + name.split("::")
    )


def function_at(place: list[str]) -> tuple[str, ...]:
    """The same for all of a function's parameters."""
    return (*place[:-1], place[-1].partition("[")[0])
