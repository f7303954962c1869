"""From the ranks' reports of a phase to the one that pytest shows."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pytest

from rankshim.attempt import Result, has_gone_wrong
from rankshim.plans import Job

PHASES = ("setup", "call", "teardown")


def _gravity(report: pytest.TestReport) -> int:
    if has_gone_wrong(report):
        return 5 if report.failed else 4
    if type(report) is not pytest.TestReport:
        return 0  # A subtest's pass or skip is not the test's.
    # An unexpected pass is a failure only if no rank failed as expected.
    return {"skipped": 3, "failed": 2, "passed": 1}[report.outcome]


def deciding(result: Result, phase: str) -> pytest.TestReport | None:
    """The gravest of the ranks' reports, and of those the first."""
    reports = [report for _, report in result.reports[phase]]
    if phase == "setup" and any(report.failed for _, report in result.reports["call"]):
        # A skip here would hide the other ranks' failure.
        reports = [report for report in reports if not report.skipped]
    return max(reports, key=_gravity, default=None)


def verdict(result: Result, job: Job) -> tuple[str, str | None]:
    """The test's verdict and reason, in the words of rankshim's records."""
    if result.fault:
        is_excused = job.xfail and result.fault_verdict != "error"
        return ("xfailed", job.xfail) if is_excused else (result.fault_verdict, result.fault)
    reports = filter(None, (deciding(result, phase) for phase in PHASES))
    report = max(reports, key=_gravity)
    if report.failed:
        return ("failed" if has_gone_wrong(report) else "xpassed"), _headline(report)
    if report.skipped:
        return ("xfailed" if hasattr(report, "wasxfail") else "skipped"), skip_reason(report)
    if not result.reports["call"]:
        return "skipped", "only its fixtures were run"
    return ("skipped", result.skip) if result.skip else ("passed", None)


def skip_reason(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return str(getattr(report, "wasxfail", ""))


def _headline(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longreprtext).partition("\n")[0]


def _gist(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return f"{crash.path}:{crash.lineno} {_headline(report)}" if crash else report.longreprtext


def fill(report: pytest.TestReport, result: Result, job: Job) -> None:
    """Makes `report`, which this process made for an empty phase, tell what the ranks did."""
    chosen = deciding(result, report.when)
    if chosen is None:
        return
    reports = result.reports[report.when]
    report.outcome, report.longrepr = chosen.outcome, chosen.longrepr
    report.duration = max(each.duration for _, each in reports)
    report.user_properties = [(name, value) for name, value in chosen.user_properties]
    report.sections += [(title, text) for title, text in chosen.sections]
    vars(report).pop("wasxfail", None)
    if hasattr(chosen, "wasxfail"):
        report.wasxfail = chosen.wasxfail
    if report.failed and has_gone_wrong(chosen):
        _name_ranks(report, [(rank, each) for rank, each in reports if each.failed], job)


def _name_ranks(
    report: pytest.TestReport, failures: list[tuple[int, pytest.TestReport]], job: Job
) -> None:
    # Whole tracebacks differ by the addresses in them.
    alike: dict[str, dict[int, str]] = defaultdict(dict)
    for rank, each in failures:
        alike[_gist(each)][rank] = each.longreprtext
    ranks = list(alike.pop(_gist(report)))
    notes = [(f"also on {_listed(list(rest))}", rest[min(rest)]) for rest in alike.values()]
    where = f"failed on {_listed(ranks)} of {job.ranks}" if job.ranks else "failed in the worker"
    notes.append((where, f"log: {job.log}"))
    longrepr: Any = report.longrepr
    if not hasattr(longrepr, "addsection"):
        report.longrepr = "\n".join([str(longrepr), *(f"{a}\n{b}" for a, b in notes)])
        return
    if job.ranks and longrepr.reprcrash:
        longrepr.reprcrash.message = f"{_listed(ranks)}: {longrepr.reprcrash.message}"
    for title, text in notes:
        longrepr.addsection(title, text)


def _listed(ranks: list[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, sorted(ranks)))
