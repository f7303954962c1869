"""One test on a launch's ranks, and the one result that their reports add up to."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from rankshim.channel import Message
from rankshim.launch import Launch
from rankshim.plans import Job
from rankshim.rank import place_in_file
from rankshim.transcript import Transcript

FAILURE_GRACE_S = 1.0
"""After one rank fails, how long the others get to report; they may be stuck in a collective."""
SKIP_GRACE_S = 5.0
"""The same after one rank skips."""
TEARDOWN_PATIENCE_S = 30.0
IMPORT_PATIENCE_S = 300.0
"""Importing the test's file does not count against a timeout shorter than this."""
TRACEBACK_S = 0.2
"""The ranks print their Python stacks at the timeout; this lets them."""


@dataclass
class Result:
    reports: dict[str, list[tuple[int, pytest.TestReport]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By phase, each rank's reports in order of arrival."""
    fault: str | None = None
    """What went wrong that no rank could report."""
    fault_verdict: str = "crashed"
    skip: str | None = None
    """The reason, if a rule skipped the test for its output."""
    is_clean: bool = False
    """Whether the ranks are fit for another test."""


def has_gone_wrong(report: pytest.TestReport) -> bool:
    """Whether the test raised on this rank, as expected or not."""
    if report.failed:
        return not report.longreprtext.startswith("[XPASS(strict)]")
    return report.skipped and hasattr(report, "wasxfail")


class Attempt:
    def __init__(self, item: pytest.Item, job: Job, launch: Launch, transcript: Transcript) -> None:
        self._item, self._job, self._launch, self._transcript = item, job, launch, transcript
        self._result = Result()
        self._started: set[int] = set()
        self._finished: set[int] = set()
        self._skipped: set[int] = set()
        self._left_body: set[int] = set()
        self._has_failed = False
        self._deadline = math.inf
        self._grace_end = math.inf

    def run(self, shared_depth: int) -> Result:
        """`shared_depth` is how many of the test's collectors are to keep their fixtures."""
        launch, job = self._launch, self._job
        launch.is_busy = True
        self._wait_while(lambda: not launch.is_ready)
        self._transcript.restart_clock()
        if launch.is_ready:
            launch.send(
                path=self._item.path,
                place=place_in_file(self._item),
                shared=shared_depth,
                timeout=job.timeout,
                xfail=job.xfail,
            )
            if job.timeout:
                self._deadline = time.monotonic() + max(job.timeout, IMPORT_PATIENCE_S)
            self._wait_while(lambda: len(self._finished) < len(launch.ranks))
        self._conclude()
        return self._result

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition() and time.monotonic() < self._give_up_at():
            had_ended = self._launch.has_ended
            messages = list(self._launch.listen())
            for rank, message in messages:
                self._hear(rank.number, message)
            self._transcript.take_output(self._launch)
            if had_ended and not messages:
                return

    def _give_up_at(self) -> float:
        """Ranks that have all left the test's body get time to tear down."""
        if len(self._left_body) == len(self._launch.ranks) and not self._result.fault:
            return min(self._deadline, self._grace_end + TEARDOWN_PATIENCE_S)
        return min(self._deadline, self._grace_end)

    def _hear(self, rank: int, message: Message) -> None:
        if "report" in message:
            self._add_report(rank, message["report"])
        elif "started" in message:
            self._started.add(rank)
            if self._job.timeout and len(self._started) == len(self._launch.ranks):
                self._deadline = time.monotonic() + self._job.timeout + TRACEBACK_S
        elif "done" in message:
            self._finished.add(rank)
        elif rank not in self._finished:
            # Once one rank has failed, the launcher may end the others.
            if not self._has_failed:
                who = f"rank {rank}" if self._job.ranks else "the worker"
                self._result.fault = f"{who} {message.get('fault', 'died')}"
            self._fail()

    def _add_report(self, rank: int, data: Message) -> None:
        config = self._item.config
        # JSON has turned the tuple of a skip's place and reason into a list.
        if isinstance(data["longrepr"], list):
            data["longrepr"] = tuple(data["longrepr"])
        report = config.hook.pytest_report_from_serializable(config=config, data=data)
        self._result.reports[report.when].append((rank, report))
        is_subtest = type(report) is not pytest.TestReport
        if not is_subtest and (report.when == "call" or not report.passed):
            self._left_body.add(rank)
        if has_gone_wrong(report):
            self._transcript.add(
                f"rank {rank}", f"{report.longreprtext}\n".encode(errors="replace")
            )
            self._has_failed = True
            # A lone rank keeps nobody waiting.
            if len(self._launch.ranks) > 1:
                self._fail()
        elif report.skipped and not is_subtest:
            self._skipped.add(rank)
            self._grace_end = min(self._grace_end, time.monotonic() + SKIP_GRACE_S)

    def _fail(self) -> None:
        self._has_failed = True
        self._grace_end = min(self._grace_end, time.monotonic() + FAILURE_GRACE_S)

    def _conclude(self) -> None:
        launch, result = self._launch, self._result
        size = len(launch.ranks)
        is_complete = launch.is_ready and len(self._finished) == size
        launch.is_busy = not is_complete
        result.is_clean = is_complete and not self._has_failed and len(self._skipped) in (0, size)
        if not launch.is_ready:
            result.fault, result.fault_verdict = "the ranks could not be started", "error"
        elif is_complete or self._has_failed:
            pass
        elif launch.has_ended:
            result.fault = "the launch ended during the test"
        elif time.monotonic() >= self._deadline:
            result.fault, result.fault_verdict = (
                f"timed out after {self._job.timeout:g}s",
                "timeout",
            )
            launch.time_out()
        if result.fault or not is_complete:
            launch.kill()
        self._transcript.take_output(launch)
