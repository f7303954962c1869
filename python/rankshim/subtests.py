"""Carrying subtests that simply passed, of which a suite may have a hundred thousand.

Only the first of a test is sent as a report. The rest are labels, which become copies of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pytest

Label = tuple[str | None, dict[str, Any], float]
"""A subtest's message, keywords and duration."""


def is_subtest(report: pytest.TestReport) -> bool:
    return type(report) is not pytest.TestReport


class Labels:
    """A rank's side, for one test."""

    def __init__(self, item: pytest.Item, *, are_wanted: bool) -> None:
        self._item, self._are_wanted = item, are_wanted
        self._first: Any = None
        self._unsent: list[Label] = []

    def absorb(self, report: Any) -> bool:
        """Returns whether that is all that need be done about a subtest that simply passed."""
        if self._first is None:
            self._first = report
            self._spare_unittest_its_reports()
            return not self._are_wanted
        if self._are_wanted:
            self._unsent.append((report.context.msg, report.context.kwargs, report.duration))
        return True

    def take(self) -> list[Label]:
        labels, self._unsent = self._unsent, []
        return labels

    def _spare_unittest_its_reports(self) -> None:
        """Making a report takes pytest longer than most subtests take."""
        if not (report_subtest := getattr(type(self._item), "addSubTest", None)):
            return
        from unittest.case import _subtest_msg_sentinel  # type: ignore[attr-defined]

        make_context = type(self._first.context)

        def add_subtest(test_case: object, test: Any, exc_info: object) -> None:
            if exc_info is not None:
                report_subtest(self._item, test_case, test, exc_info)
            elif self._are_wanted:
                message = None if test._message is _subtest_msg_sentinel else str(test._message)
                context = make_context(msg=message, kwargs=dict(test.params))
                self._unsent.append((context.msg, context.kwargs, 0))

        vars(self._item)["addSubTest"] = add_subtest


def copies(first: Any, labels: list[Label]) -> Iterator[pytest.TestReport]:
    for message, keywords, duration in labels:
        # Constructors would take far longer, and put each keyword's text into quotes again.
        report, context = object.__new__(type(first)), object.__new__(type(first.context))
        object.__setattr__(context, "msg", message)
        object.__setattr__(context, "kwargs", keywords)
        vars(report).update(vars(first), context=context, duration=duration)
        yield report
