"""The `ranks` and `gpus` marks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

from rankshim.stand_ins import StandIn

if TYPE_CHECKING:
    from _pytest.nodes import Node

PARAMETER = "rankshim_ranks"


@dataclass(frozen=True)
class Ranks:
    count: int
    timeout: float | str | None = None
    fresh: bool = False
    threads: int | None = None


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def _find(node: Node, name: str) -> pytest.Mark | None:
    """The closest mark of this name, unless it is one that the suite has defined for itself."""
    mark = node.get_closest_marker(name)
    if mark is None or (mark.args and not isinstance(mark.args[0], str)):
        return mark
    defined = (line.split(":")[0].split("(")[0].strip() for line in node.config.getini("markers"))
    return None if list(defined).count(name) > 1 else mark


def misuse(node: Node, mark: pytest.Mark, form: str) -> pytest.UsageError:
    given = [*map(repr, mark.args), *(f"{key}={value!r}" for key, value in mark.kwargs.items())]
    return pytest.UsageError(f"{node.nodeid}: expected {form}, not {mark.name}({', '.join(given)})")


def _counts(node: Node, mark: pytest.Mark) -> list[int]:
    given: Any = mark.args[0] if len(mark.args) == 1 else None
    counts = list(given) if isinstance(given, list | tuple | range) else [given]
    has_known_keys = mark.kwargs.keys() <= {"timeout", "fresh"}
    if not (counts and has_known_keys and all(_is_count(count, 1) for count in counts)):
        raise misuse(node, mark, "ranks(n or [n, ...], timeout=None, fresh=False) with n above 0")
    return counts


def parametrise(metafunc: pytest.Metafunc) -> None:
    mark = _find(metafunc.definition, "ranks")
    if mark is not None and mark.args and isinstance(mark.args[0], list | tuple | range):
        counts = _counts(metafunc.definition, mark)
        metafunc.fixturenames.append(PARAMETER)
        metafunc.parametrize(PARAMETER, counts, ids=[f"ranks{count}" for count in counts])


def ranks(item: pytest.Item) -> Ranks | None:
    mark = _find(item, "ranks")
    if mark is None:
        return None
    counts = _counts(item, mark)
    count = getattr(getattr(item, "callspec", None), "params", {}).get(PARAMETER)
    is_sized = isinstance(item, pytest.Function) and (count is not None or len(counts) == 1)
    if not (is_sized or isinstance(item, StandIn)):
        raise pytest.UsageError(f"{item.nodeid}: this kind of test cannot take that ranks mark")
    # With no parameters at all, pytest puts a placeholder in for the count too.
    return Ranks(count if isinstance(count, int) else counts[0], **mark.kwargs)


def has_ranks(item: pytest.Item) -> bool:
    return _find(item, "ranks") is not None


def gpus(item: pytest.Item) -> int | None:
    mark = _find(item, "gpus")
    # A bare `gpus` states no need; it is a suite's own label.
    if mark is None or not (mark.args or mark.kwargs):
        return None
    if len(mark.args) != 1 or mark.kwargs or not _is_count(mark.args[0], 0):
        raise misuse(item, mark, "gpus(n)")
    return int(mark.args[0])
