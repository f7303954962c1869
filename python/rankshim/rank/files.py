"""A rank's own collection."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path

import pytest

from rankshim import marks, places
from rankshim.messages import RankOrder, RankSetup
from rankshim.places import PLACE, function_at
from rankshim.rank.link import Link
from rankshim.reports import skip_reason

MOST_NAMED = 10


class File:
    def __init__(self) -> None:
        self.collectors: list[pytest.File] = []
        """Those that have not been opened."""
        self.items: dict[tuple[str, ...], pytest.Item] = {}
        self.counts: dict[pytest.Item, int] = {}
        """Of the tests with a `ranks` mark."""
        self.errors: list[str] = []
        self.skip: str | None = None
        self.unknown: dict[tuple[str, ...] | None, list[list[str]]] = defaultdict(list)
        """The selected tests that pytest's own process did not collect, by their function if it
        collected that."""


class Files:
    """For a whole suite. Every launch collects all of it, as its hooks and imports expect."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._files: dict[str, File] = defaultdict(File)
        self._unplaced: list[pytest.Item] = []

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._link.begin_preparing()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._unplaced.append(item)

    @pytest.hookimpl(wrapper=True, specname="pytest_make_collect_report")
    def pytest_note_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed:
            self._files[str(collector.path)].errors.append(report.longreprtext)
        elif report.skipped:
            self._files[str(collector.path)].skip = skip_reason(report)
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._place(session.items)
        # Every conftest.py is known by now, and pytest looks a test's up ten times as it runs it.
        vars(session)["gethookproxy"] = functools.cache(session.gethookproxy)

    def _place(self, selected: list[pytest.Item]) -> None:
        """Call this after the hooks that may rename tests or add some."""
        items, self._unplaced = dict.fromkeys(self._unplaced + selected), []
        places.assign(items)
        for item in items:
            self._files[str(item.path)].items[tuple(item.stash[PLACE])] = item

    def find(self, order: RankOrder) -> File:
        return self._files[order["path"]]

    def item(self, path: str, place: list[str]) -> pytest.Item | None:
        return self._files[path].items.get(tuple(place))

    def errors(self, order: RankOrder) -> list[str]:
        """Of the test's file, and of the folders that it is in."""
        paths = [order["path"], *map(str, Path(order["path"]).parents)]
        return [error for path in paths for error in self._files[path].errors]

    def open(self, session: pytest.Session, order: RankOrder) -> None:
        """Imports the test's file, if that is yet to be done."""

    def dropped(self, file: File, order: RankOrder) -> str | None:
        """The complaint that this test is to carry about tests that only the ranks collect."""
        return None


class LazyFiles(Files):
    """For marked tests. A file is imported when one of its tests is first asked for."""

    def __init__(self, link: Link, setup: RankSetup) -> None:
        super().__init__(link)
        self._collected, self._selection = setup["collected"] or {}, setup["selection"]
        self._is_opening = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        paths = dict.fromkeys(argument.split("::")[0] for argument in session.config.args)
        session.perform_collect(list(paths))
        return True

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if self._is_opening:
            super().pytest_collectstart(collector)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if self._is_opening or not isinstance(collector, pytest.File):
            return None
        self._files[str(collector.path)].collectors.append(collector)
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def open(self, session: pytest.Session, order: RankOrder) -> None:
        file, self._is_opening = self.find(order), True
        items = [item for collector in file.collectors for item in session.genitems(collector)]
        file.collectors.clear()
        hook = session.config.hook
        hook.pytest_collection_modifyitems(session=session, config=session.config, items=items)
        self._place(items)
        marked = ((item, marks.ranks(item)) for item in file.items.values())
        file.counts.update({item: ranks.count for item, ranks in marked if ranks})
        self._note_unknown(file, [item for item in items if item in file.counts], order)

    def _note_unknown(self, file: File, selected: list[pytest.Item], order: RankOrder) -> None:
        if self._selection == "tests" or order["ranks"] is None:
            return
        known = self._collected.get(order["path"], [])
        tests, functions = set(map(tuple, known)), set(map(function_at, known))
        for item in selected:
            place = item.stash[PLACE]
            if tuple(place) in tests:
                continue
            if function_at(place) not in functions:
                file.unknown[None] += [place] if self._selection == "files" else []
            # A test for another number of ranks may have other parameters there.
            elif file.counts[item] == order["ranks"]:
                file.unknown[function_at(place)].append(place)

    def dropped(self, file: File, order: RankOrder) -> str | None:
        function = function_at(order["place"])
        item = file.items.get(tuple(order["place"]))
        if item is None or file.counts.get(item, order["ranks"]) != order["ranks"]:
            lost = [list(place) for place in file.items if function_at(list(place)) == function]
        else:
            lost = file.unknown.get(function, []) + file.unknown.get(None, [])
        if not lost:
            return None
        names = ", ".join("::".join(place) for place in lost[:MOST_NAMED])
        return (
            f"collects tests that pytest's own process does not: {names}"
            f"{', ...' if len(lost) > MOST_NAMED else ''}. Which tests exist must not depend on"
            " the ranks; loop over such values inside the test"
        )
