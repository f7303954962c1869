"""A rank's own collection. Unless it is to list the whole suite, it imports each file when one of
its tests is first asked for."""

from __future__ import annotations

from collections import defaultdict

import pytest

from rankshim import marks
from rankshim.messages import RankOrder, RankSetup
from rankshim.places import function_at, place_in_file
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
    def __init__(self, setup: RankSetup, *, is_lazy: bool) -> None:
        self._setup, self._is_lazy = setup, is_lazy
        self._files: dict[str, File] = defaultdict(File)
        self._opening: File | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        if not self._is_lazy:
            session.perform_collect()
            for item in session.items:
                self._files[str(item.path)].items[tuple(place_in_file(item))] = item
            return True
        paths = dict.fromkeys(argument.split("::")[0] for argument in session.config.args)
        session.perform_collect(list(paths))
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if self._opening or not self._is_lazy or not isinstance(collector, pytest.File):
            return None
        self._files[str(collector.path)].collectors.append(collector)
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and self._is_lazy:
            for file in [self._opening] if self._opening else self._files.values():
                file.errors.append(report.longreprtext)
        elif report.skipped and self._opening:
            self._opening.skip = skip_reason(report)

    def find(self, order: RankOrder) -> File:
        return self._files[order["path"]]

    def open(self, session: pytest.Session, order: RankOrder) -> None:
        file = self._opening = self.find(order)
        while file.collectors:
            items = list(session.genitems(file.collectors.pop()))
            places = {item: place_in_file(item) for item in items}
            file.items.update({tuple(place): item for item, place in places.items()})
            hook = session.config.hook
            hook.pytest_collection_modifyitems(session=session, config=session.config, items=items)
            if self._setup["collected"] is not None:
                marked = ((item, marks.ranks(item)) for item in places)
                file.counts.update({item: ranks.count for item, ranks in marked if ranks})
                selected = {item: places[item] for item in items if item in file.counts}
                self._note_unknown(file, selected, order)

    def _note_unknown(
        self, file: File, selected: dict[pytest.Item, list[str]], order: RankOrder
    ) -> None:
        selection, collected = self._setup["selection"], self._setup["collected"]
        if collected is None or selection == "tests" or order["ranks"] is None:
            return
        known = collected.get(order["path"], [])
        places, functions = set(map(tuple, known)), set(map(function_at, known))
        for item, place in selected.items():
            if tuple(place) in places:
                continue
            if function_at(place) not in functions:
                file.unknown[None] += [place] if selection == "files" else []
            # A test for another number of ranks may have other parameters there.
            elif file.counts[item] == order["ranks"]:
                file.unknown[function_at(place)].append(place)

    def dropped(self, file: File, order: RankOrder) -> str | None:
        """The complaint that this test is to carry about tests that only the ranks collect."""
        if self._setup["collected"] is None:
            return None
        function = function_at(order["place"])
        item = file.items.get(tuple(order["place"]))
        if item is None or file.counts.get(item, order["ranks"]) != order["ranks"]:
            places = [list(place) for place in file.items if function_at(list(place)) == function]
        else:
            places = file.unknown.get(function, []) + file.unknown.get(None, [])
        if not places:
            return None
        names = ", ".join("::".join(place) for place in places[:MOST_NAMED])
        return (
            f"collects tests that pytest's own process does not: {names}"
            f"{', ...' if len(places) > MOST_NAMED else ''}. Which tests exist must not depend on"
            " the ranks; loop over such values inside the test"
        )
