"""Telling the service how each phase of a test ended on this rank."""

from __future__ import annotations

import traceback
import warnings
import zlib

import pytest

from rankshim import reruns
from rankshim.channel import encode
from rankshim.messages import RankReport, Verdict, as_text
from rankshim.rank.link import Link
from rankshim.reports import PHASES, headline, skip_reason
from rankshim.subtests import Labels, is_subtest

PLAIN_FIELDS = len(vars(pytest.TestReport("", ("", 0, ""), {}, "passed", None, "call")))


class Reporter:
    def __init__(self, link: Link, rank: int) -> None:
        self._link, self._rank = link, rank
        self.is_collecting = False
        self.begin(None)

    def begin(self, item: pytest.Item | None, *, has_teardown: bool = False) -> None:
        self._item, self._has_teardown = item, has_teardown
        self._raised_at: str | None = None
        self.seconds = [0.0, 0.0, 0.0]
        self._labels = Labels(item, are_wanted=self._rank == 0) if item else None
        self.has_failed = False

    def skip(self, reason: str) -> None:
        report = RankReport(verdict="skipped", reason=as_text(reason), has_left_body=True)
        self._link.send({"report": report})

    def error(self, cause: str) -> None:
        self.has_failed = True
        self._link.send({"error": as_text(cause)})

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo:
            frames = traceback.walk_tb(call.excinfo.tb)
            calls = [(frame.f_code.co_name, line) for frame, line in frames]
            self._raised_at = str(zlib.crc32(repr(calls).encode()))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._item is None or self._labels is None:
            return
        config, is_part = self._item.config, is_subtest(report)
        if report.when == "setup" and _is_plain(report):
            self.seconds[0] = report.duration
            return
        if is_part and report.passed and not report.sections and self._labels.absorb(report):
            return
        if is_part and not report.failed and not hasattr(report, "wasxfail") and self._rank != 0:
            return
        if labels := self._labels.take():
            self._link.queue({"report": RankReport(data=encode(labels))})
        if self.has_failed and not is_part:
            # This is where pytest fails a test for the sake of its subtests.
            config.hook.pytest_report_teststatus(report=report, config=config)
        if not is_part:
            self.seconds[PHASES.index(report.when)] = report.duration
        if config.option.setuponly and report.when == "teardown" and report.passed:
            return self.skip("only its fixtures were run")

        message = self._describe(self._item, report)
        # The service must know at once of a failure, and that a teardown is not to be cut short.
        if message["verdict"] and (self._has_teardown or not report.passed):
            self._link.send({"report": message})
        elif message["verdict"] or "data" in message:
            self._link.queue({"report": message})

    def _describe(self, item: pytest.Item, report: pytest.TestReport) -> RankReport:
        verdict, reason = _ending(report)
        has_left_body = not is_subtest(report) and (report.when != "setup" or not report.passed)
        message = RankReport(verdict=verdict, has_left_body=has_left_body)
        if not _is_plain(report):
            data = item.config.hook.pytest_report_to_serializable(config=item.config, report=report)
            message["data"] = encode(data)
            message["reason"] = reason and as_text(reason)
        if verdict in ("failed", "xfailed"):
            message["traceback"] = as_text(report.longreprtext)
            message["raised_at"] = self._raised_at
        if report.failed:
            self.has_failed = True
            message["is_final"] = reruns.are_forbidden(item)
        return message

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest" or self.is_collecting:
            what = [warning_message.category.__name__, str(warning_message.message)]
            where = [warning_message.filename, warning_message.lineno]
            self._link.queue({"warning": encode(what + where)})


def _is_plain(report: pytest.TestReport) -> bool:
    """Whether pytest's own process can make the same report without being told."""
    has_extras = report.sections or report.user_properties or len(vars(report)) > PLAIN_FIELDS
    return report.outcome == "passed" and not has_extras and not is_subtest(report)


def _ending(report: pytest.TestReport) -> tuple[Verdict | None, str | None]:
    """What a report says of this rank's part of the test, in the service's words."""
    if report.failed:
        # This is how pytest itself tells a strict xfail's pass from a failure.
        has_xpassed = isinstance(report.longrepr, str) and report.longrepr.startswith("[XPASS(")
        return ("xpassed" if has_xpassed else "failed"), headline(report)
    if report.skipped and hasattr(report, "wasxfail"):
        return "xfailed", skip_reason(report)
    if is_subtest(report):
        return None, None
    if report.skipped:
        return "skipped", skip_reason(report)
    return ("passed" if report.when == "call" else None), None
