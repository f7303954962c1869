"""Describing a whole collection, for pytest's own process to show and schedule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pytest

from rankshim import places, specs
from rankshim.messages import ListedNode, ListedTest, Listing
from rankshim.places import PLACE
from rankshim.roles import SUITE_RANKS

if TYPE_CHECKING:
    from _pytest.nodes import Node

NOTHING = Listing(
    ids=[], reports=[], collectors=[], tests=[], deselected=[], options={}, exit_code=None
)


class Lister:
    def __init__(self) -> None:
        self._reports: list[pytest.CollectReport] = []
        self._deselected: list[pytest.Item] = []
        self._collectors: dict[Node, int] = {}
        self._listed: list[ListedNode] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._reports.append(report)
        if report.failed:
            # This is shown only if the collection never ends, as when others wait for this rank.
            print(f"error collecting {report.nodeid}:\n{report.longreprtext}")

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    def listing(self, session: pytest.Session, rank: int) -> Listing:
        config, items = session.config, session.items
        # Every report needs it. Rank 0 does now, and the others would only wait for rank 0.
        _locate(items)
        serialise = config.hook.pytest_report_to_serializable
        return Listing(
            ids=[places.full_name(item.nodeid, item.stash[PLACE]) for item in items],
            reports=[serialise(config=config, report=report) for report in self._reports],
            tests=[self._test(item) for item in items if rank == 0],
            deselected=[self._test(item) for item in self._deselected if rank == 0],
            collectors=self._listed,
            options={},
            exit_code=None,
        )

    def is_empty(self, session: pytest.Session) -> bool:
        return not session.items and not any(report.failed for report in self._reports)

    def _test(self, item: pytest.Item) -> ListedTest:
        spec = specs.describe(item)
        keywords = list(item.keywords)
        groups = item.iter_markers("xdist_group") if "xdist_group" in keywords else ()
        marks = [_with_one_word(mark, "name") for mark in groups]
        # That spares a launch. The ranks that are there already may each have their own say.
        if spec["ranks"] != item.config.stash[SUITE_RANKS]:
            marks += [_with_one_word(mark, "reason") for mark in item.iter_markers("skip")]
        return ListedTest(
            **self._node(item),
            location=item.location,
            keywords=keywords,
            marks=marks,
            place=item.stash[PLACE],
            spec=spec,
        )

    def _node(self, node: Node) -> ListedNode:
        return ListedNode(
            kind=type(node).__name__,
            name=node.name,
            id=node.nodeid,
            path=str(node.path),
            parent=self._index(node.parent),
        )

    def _index(self, collector: Node | None) -> int | None:
        if collector is None or isinstance(collector, pytest.Session):
            return None
        if collector not in self._collectors:
            self._listed.append(self._node(collector))
            self._collectors[collector] = len(self._listed) - 1
        return self._collectors[collector]


def _locate(items: list[pytest.Item]) -> None:
    """Finds each function's source once, where pytest would for each of its parameters."""
    first: dict[object, pytest.Item] = {}
    for item in items:
        function = (item.parent, item.originalname) if type(item) is pytest.Function else item
        sibling = first.setdefault(function, item)
        path, line, domain = sibling.location
        vars(item).setdefault(
            "location", (path, line, domain.removesuffix(sibling.name) + item.name)
        )


def _with_one_word(mark: pytest.Mark, keyword: str) -> tuple[str, list[str]]:
    given: Any = [*mark.args, *([mark.kwargs[keyword]] if keyword in mark.kwargs else [])]
    return mark.name, [str(word) for word in given[:1]]
