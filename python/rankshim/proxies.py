"""Nodes that stand in pytest's own process for those that the ranks collected."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from rankshim.messages import ListedNode, ListedTest
from rankshim.places import PLACE


class ProxyCollector(pytest.Collector):
    kind: str

    def collect(self) -> list[pytest.Item]:
        raise AssertionError("the ranks collect")

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"


class ProxyTest(pytest.Item):
    kind: str

    def runtest(self) -> None:
        raise AssertionError("the ranks run the test")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.location[1] or 0, self.location[2]

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"


class Tree:
    def __init__(self, session: pytest.Session, collectors: list[ListedNode]) -> None:
        self._session = session
        self.collectors: list[pytest.Collector] = []
        for listed in collectors:
            self.collectors.append(self._add(ProxyCollector, listed))

    def add_test(self, listed: ListedTest) -> pytest.Item:
        test: ProxyTest = self._add(ProxyTest, listed)
        test.stash[PLACE] = listed["place"]
        vars(test).update(
            location=tuple(listed["location"]), keywords=dict.fromkeys(listed["keywords"], 1)
        )
        for name, arguments in listed["marks"]:
            test.add_marker(getattr(pytest.mark, name).with_args(*arguments))
        return test

    def _add(self, kind: Any, listed: ListedNode) -> Any:
        parent = self._session if listed["parent"] is None else self.collectors[listed["parent"]]
        # Most nodes have their parent's path, and a path is slow to make.
        path = None if listed["path"] == str(parent.path) else Path(listed["path"])
        node = kind.from_parent(parent, name=listed["name"], nodeid=listed["id"], path=path)
        node.kind = listed["kind"]
        return node
