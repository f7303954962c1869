"""One test on a launch's ranks: what they report, and when to stop waiting for them."""

from __future__ import annotations

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from rankshim.channel import Message
from rankshim.launch import Launch
from rankshim.plans import Job
from rankshim.rank import place_in_file
from rankshim.stragglers import Stragglers
from rankshim.transcript import Transcript

FAILURE_GRACE_S = 1.0
"""After one rank fails, how long the others get to report; they may be stuck in a collective."""
TEARDOWN_PATIENCE_S = 30.0
"""The same once every rank has left the test's body."""
STRAGGLER_PATIENCE_S = 60.0
"""After one rank skips or xfails, how long the others may work on if there is no timeout."""
LOOK_EVERY_S = 0.4
START_PATIENCE_S = 120.0
"""Starting the ranks and importing the test's file do not count against a shorter timeout."""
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
    troubles: list[str] = field(default_factory=list)
    """What went wrong on the ranks outside this test."""
    has_failed: bool = False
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
        self._left_body: set[int] = set()
        self._skipped: set[int] = set()
        self._finished: set[int] = set()
        self._has_raised = False
        self._warnings: set[tuple[str, str, str, int]] = set()
        self._stragglers = Stragglers()
        self._deadline = self._failed_at = self._left_early_at = self._next_look = math.inf

    def run(self, shared_depth: int) -> Result:
        """`shared_depth` is how many of the test's collectors are to keep their fixtures."""
        launch, job = self._launch, self._job
        launch.is_busy = True
        # There is no telling how long the wait for GPUs will be.
        if not job.gpus:
            self._allow(START_PATIENCE_S)
        self._wait_while(lambda: not launch.is_ready)
        self._transcript.restart_clock()
        if launch.is_ready:
            launch.send(
                path=self._item.path,
                place=place_in_file(self._item),
                shared=shared_depth,
                ranks=job.ranks,
                timeout=job.timeout,
                xfail=job.xfail,
            )
            self._allow(START_PATIENCE_S)
            self._wait_while(lambda: len(self._finished) < len(launch.ranks))
        self._conclude()
        return self._result

    def _allow(self, at_least_s: float) -> None:
        if self._job.timeout:
            self._deadline = time.monotonic() + max(self._job.timeout + TRACEBACK_S, at_least_s)

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition() and not self._is_pointless_to_wait():
            had_ended = self._launch.has_ended
            messages = list(self._launch.listen())
            for rank, message in messages:
                self._hear(rank.number, message)
            self._transcript.take_output(self._launch)
            if had_ended and not messages:
                return

    def _is_pointless_to_wait(self) -> bool:
        now, result = time.monotonic(), self._result
        inside = [rank for rank in self._launch.ranks if rank.number not in self._left_body]
        grace = FAILURE_GRACE_S if inside or result.fault else TEARDOWN_PATIENCE_S
        if now >= min(self._deadline, self._failed_at + grace):
            return True
        if result.has_failed or not inside or now < self._next_look:
            return False
        # Some ranks have skipped or xfailed. The others may yet fail, unless they wait for those.
        self._next_look = now + LOOK_EVERY_S
        if not self._job.timeout and now >= self._left_early_at + STRAGGLER_PATIENCE_S:
            result.fault_verdict = "timeout"
            result.fault = (
                f"rank {inside[0].number} was still in the test {STRAGGLER_PATIENCE_S:g}s after"
                " another had left it; give the test a timeout if it needs longer"
            )
        return bool(result.fault) or self._stragglers.are_all_waiting(inside)

    def _hear(self, rank: int, message: Message) -> None:
        if "report" in message:
            self._add_report(rank, message["report"])
        elif "started" in message:
            self._started.add(rank)
            if len(self._started) == len(self._launch.ranks):
                self._allow(0)
        elif "done" in message:
            self._finished.add(rank)
        elif "warning" in message:
            self._warn(*message["warning"])
        elif "trouble" in message:
            self._result.troubles.append(f"rank {rank}: {message['trouble']}")
        elif "exit" in message:
            pytest.exit(*message["exit"])
        elif rank not in self._finished:
            # Once one rank has failed, the launcher may end the others.
            if not self._result.has_failed:
                who = f"rank {rank}" if self._job.ranks else "the worker"
                self._result.fault = f"{who} {message.get('fault', 'died')}"
                self._result.fault_verdict = "error" if "fault" in message else "crashed"
            self._fail()

    def _add_report(self, rank: int, data: Message) -> None:
        config = self._item.config
        # JSON has turned the tuple of a skip's place and reason into a list.
        if isinstance(data["longrepr"], list):
            data["longrepr"] = tuple(data["longrepr"])
        report = config.hook.pytest_report_from_serializable(config=config, data=data)
        self._result.reports[report.when].append((rank, report))
        if has_gone_wrong(report):
            self._has_raised = True
            traceback = f"{report.longreprtext}\n".encode(errors="replace")
            self._transcript.add(f"rank {rank}", traceback)
            # A lone rank keeps nobody waiting.
            if report.failed and len(self._launch.ranks) > 1:
                self._fail()
            self._result.has_failed |= report.failed
        is_subtest = type(report) is not pytest.TestReport
        if not is_subtest and (report.when == "call" or not report.passed):
            self._left_body.add(rank)
            if report.skipped:
                self._skipped.add(rank)
                self._left_early_at = min(self._left_early_at, time.monotonic())
                self._next_look = min(self._next_look, time.monotonic() + LOOK_EVERY_S)

    def _warn(self, category: str, text: str, file: str, line: int) -> None:
        if (category, text, file, line) not in self._warnings:
            self._warnings.add((category, text, file, line))
            warning = warnings.WarningMessage(text, type(category, (Warning,), {}), file, line)
            arguments = {"when": "runtest", "nodeid": self._item.nodeid, "location": None}
            recorded = self._item.config.hook.pytest_warning_recorded
            recorded.call_historic(kwargs={"warning_message": warning, **arguments})

    def _fail(self) -> None:
        self._result.has_failed = True
        self._failed_at = min(self._failed_at, time.monotonic())

    def _conclude(self) -> None:
        launch, result = self._launch, self._result
        size = len(launch.ranks)
        is_complete = launch.is_ready and len(self._finished) == size
        launch.is_busy = not is_complete
        is_in_step = len(self._skipped) in (0, size)
        result.is_clean = is_complete and is_in_step and not (self._has_raised or result.fault)
        if not launch.is_ready:
            result.fault, result.fault_verdict = "the ranks could not be started", "error"
        elif is_complete or result.has_failed:
            pass
        elif launch.has_ended:
            result.fault = "the launch ended during the test"
        elif time.monotonic() >= self._deadline:
            result.fault = f"timed out after {self._job.timeout:g}s"
            result.fault_verdict = "timeout"
        if result.fault_verdict == "timeout":
            launch.time_out()
        if result.fault or not is_complete:
            launch.kill()
        self._transcript.take_output(launch)
