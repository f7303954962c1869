"""From the service's decision on a test, and its ranks' reports, to what pytest shows."""

from __future__ import annotations

import json
import os
import shlex
import time
import warnings
from collections import defaultdict
from collections.abc import Collection
from typing import Any, Literal, NoReturn

import pytest

from rankshim.messages import Decision, Spec
from rankshim.subtests import copies, is_subtest

Phase = Literal["setup", "call", "teardown"]
PHASES: tuple[Phase, ...] = ("setup", "call", "teardown")


def of_test(item: pytest.Item, spec: Spec, decision: Decision) -> list[pytest.TestReport]:
    """Passes the test's warnings on, and gives its reports. The last is its teardown's."""
    evidence, reruns = decision["evidence"], []
    pass_on_warnings(item.config, evidence["warnings"], "runtest", item.nodeid)
    has_output = evidence["stdout"] or evidence["stderr"]
    if decision["verdict"] == "passed" and not evidence["reports"] and not has_output:
        return _plain(item, evidence["seconds"])
    # Only pytest-rerunfailures knows how to show a rerun.
    for number, attempt in enumerate(decision["retried"] if "retries" in spec else []):
        failure = next(each for each in _Attempt(item, spec, attempt).reports() if each.failed)
        vars(failure).update(outcome="rerun", rerun=number)
        reruns.append(failure)
    return reruns + _Attempt(item, spec, decision).reports()


def of_error(item: pytest.Item, setup: pytest.CallInfo[Any]) -> list[pytest.TestReport]:
    """For an exception in this process."""
    return [pytest.TestReport.from_item_and_call(item, setup), _plain(item, [0, 0, 0])[-1]]


def pass_on_warnings(config: pytest.Config, given: list[str], when: str, nodeid: str) -> None:
    for category, text, file, line in map(json.loads, given):
        warning = warnings.WarningMessage(text, type(category, (Warning,), {}), file, line)
        arguments = {"warning_message": warning, "when": when, "nodeid": nodeid, "location": None}
        config.hook.pytest_warning_recorded.call_historic(kwargs=arguments)


def warn(config: pytest.Config, text: str) -> None:
    pass_on_warnings(config, [json.dumps(["PytestWarning", text, "rankshim", 0])], "config", "")


def warn_about(item: pytest.Item, text: str) -> None:
    warning = ["PytestWarning", text, str(item.path), (item.location[1] or 0) + 1]
    pass_on_warnings(item.config, [json.dumps(warning)], "runtest", item.nodeid)


def add_failure(report: pytest.TestReport, text: str) -> None:
    if report.failed:
        _add_notes(report, [("also", text)])
    else:
        report.outcome, report.longrepr = "failed", text
        vars(report).pop("wasxfail", None)


def load(config: pytest.Config, data: dict[str, Any]) -> Any:
    """A report of any kind, from what a rank made of it. That takes `data` apart."""
    # JSON has turned tuples into lists.
    for key in ("longrepr", "location"):
        if isinstance(data.get(key), list):
            data[key] = tuple(data[key])
    for key in ("sections", "user_properties"):
        if key in data:
            data[key] = [tuple(pair) for pair in data[key]]
    report = config.hook.pytest_report_from_serializable(config=config, data=data)
    if isinstance(labels := data.get("_subtest.context", {}).get("kwargs"), dict):
        # Loading has put each label's text into quotes once more.
        object.__setattr__(report.context, "kwargs", labels)
    return report


class _Attempt:
    def __init__(self, item: pytest.Item, spec: Spec, decision: Decision) -> None:
        self._item, self._decision, self._evidence = item, decision, decision["evidence"]
        self._size = spec.get("ranks")
        """None for an isolated test."""
        self._plain = _plain(item, self._evidence["seconds"])
        self._heard: list[tuple[int, pytest.TestReport]] = []
        for rank, text in self._evidence["reports"]:
            data = json.loads(text)
            if isinstance(data, dict):
                self._heard.append((rank, load(item.config, {**data, "nodeid": item.nodeid})))
            else:
                first = next(
                    it for _, it in self._heard if is_subtest(it) and it.passed and not it.sections
                )
                self._heard += ((rank, report) for report in copies(first, data))
        self._failures = [
            (rank, each, each.longreprtext) for rank, each in self._heard if each.failed
        ]

    def reports(self) -> list[pytest.TestReport]:
        """Those of the rank that decided the verdict, and plain ones for what simply passed."""
        deciding = self._evidence["deciding_report"]
        has_passed = self._decision["verdict"] in ("passed", "flaky")
        if deciding is None and not has_passed:
            shown = self._of_verdict()
        else:
            lead = 0 if deciding is None else self._evidence["reports"][deciding][0]
            shown = self._of_rank(lead)
        output = self._output()
        for report in shown:
            if not is_subtest(report):
                report.sections += output
                report.duration = self._evidence["seconds"][PHASES.index(report.when)]
        return shown

    def _of_rank(self, lead: int) -> list[pytest.TestReport]:
        own = {it.when: it for rank, it in self._heard if rank == lead and not is_subtest(it)}
        setup, call, teardown = (own.get(plain.when, plain) for plain in self._plain)
        subtests = self._subtests()
        shown = [setup, *subtests, call, teardown] if setup.passed else [setup, teardown]
        if self._failures and self._decision["verdict"] != "xpassed":
            self._name_ranks([report for report in shown if report.failed])
        has_own_failure = any(report.failed for report in own.values())
        if not self._evidence["is_complete"] and call.passed and not has_own_failure:
            add_failure(call, "the ranks were ended before all had finished the test")
        return shown

    def _subtests(self) -> list[pytest.TestReport]:
        """Each as the first rank that failed it saw it, or else as rank 0 did."""
        subtests = [(rank, report) for rank, report in self._heard if is_subtest(report)]
        teller = {report.head_line: rank for rank, report in reversed(subtests) if report.failed}
        return [
            it for rank, it in subtests if rank == (teller.get(it.head_line, 0) if teller else 0)
        ]

    def _of_verdict(self) -> list[pytest.TestReport]:
        """For a verdict that is not one rank's, such as a crash or a rule's."""
        phase: Phase = "setup" if self._item.config.option.setuponly else "call"
        ending: pytest.CallInfo[None] = pytest.CallInfo.from_call(self._raise_verdict, phase)
        report = pytest.TestReport.from_item_and_call(self._item, ending)
        if crash := getattr(report.longrepr, "reprcrash", None):
            crash.path, crash.lineno = str(self._item.path), (self._item.location[1] or 0) + 1
        if self._decision["verdict"] == "xfailed":
            report.outcome, report.wasxfail = "skipped", self._decision["reason"] or ""
        setup, _, teardown = self._plain
        return [setup, report, teardown] if phase == "call" else [report, teardown]

    def _raise_verdict(self) -> NoReturn:
        reason = self._decision["reason"] or ""
        if self._decision["verdict"] == "skipped":
            raise pytest.skip.Exception(reason, _use_item_location=True)
        tracebacks = [f"rank {rank}:\n{text}" for rank, _, text in self._failures]
        parts = [reason, *tracebacks[:1], self._evidence["launcher_output"].strip(), self._advice()]
        pytest.fail("\n".join(filter(None, parts)), pytrace=False)

    def _output(self) -> list[tuple[str, str]]:
        evidence = self._evidence
        stderr = evidence["stderr"]
        if evidence["launcher_output"] and evidence["deciding_report"] is not None:
            stderr += f"[launcher]\n{evidence['launcher_output']}"
        streams = {"stdout": evidence["stdout"], "stderr": stderr}
        return [(f"Captured {name} call", text) for name, text in streams.items() if text]

    def _name_ranks(self, shown: list[pytest.TestReport]) -> None:
        # Whole tracebacks differ by the addresses in them.
        alike: dict[tuple[str | None, str], dict[int, str]] = defaultdict(dict)
        for rank, report, text in self._failures:
            alike[report.head_line, _gist(report)][rank] = text
        keys = [(report.head_line, _gist(report)) for report in shown]
        unshown = [ranks for key, ranks in alike.items() if key not in keys]
        notes = [(f"also on {listed(ranks)}", ranks[min(ranks)]) for ranks in unshown]
        for report, key in zip(shown, keys, strict=True):
            ranks = listed(alike[key])
            where = f"failed on {ranks} of {self._size}" if self._size else "failed in the worker"
            if self._size and (crash := getattr(report.longrepr, "reprcrash", None)):
                crash.message = f"{ranks}: {crash.message}"
            _add_notes(report, [*notes, (where, self._advice())])
            notes = []

    def _advice(self) -> str:
        lines = [f"log: {self._decision['log']}"] if self._decision["log"] else []
        if earlier := self._evidence["earlier_cases"]:
            path = os.path.relpath(self._item.path, self._item.config.invocation_params.dir)
            node = shlex.quote(path + "".join(self._item.nodeid.partition("::")[1:]))
            lines.append(
                f"{earlier} test{'s' * (earlier > 1)} ran in these processes before; to rule that"
                f" out, run again with: --rankshim-fresh {node}"
            )
        return "\n".join(lines)


def _plain(item: pytest.Item, seconds: list[float]) -> list[pytest.TestReport]:
    """A passed report for each phase."""
    keywords: Any = dict.fromkeys(item.keywords, 1)
    fields = vars(pytest.TestReport(item.nodeid, item.location, keywords, "passed", None, "call"))
    start, made = time.time() - sum(seconds), []
    for phase, duration in zip(PHASES, seconds, strict=True):
        # The constructor would parse the node id again.
        report = object.__new__(pytest.TestReport)
        vars(report).update(fields, when=phase, sections=[], user_properties=[])
        report.start, report.duration, report.stop = start, duration, start + duration
        start += duration
        made.append(report)
    return made


def _add_notes(report: pytest.TestReport, notes: list[tuple[str, str]]) -> None:
    longrepr: Any = report.longrepr
    if hasattr(longrepr, "addsection"):
        for title, text in notes:
            longrepr.addsection(title, text)
    else:
        report.longrepr = "\n".join([str(longrepr), *(f"{a}\n{b}" for a, b in notes)])


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if hasattr(report, "wasxfail") or not isinstance(report.longrepr, tuple):
        return str(getattr(report, "wasxfail", ""))
    return report.longrepr[2].removeprefix("Skipped: ")


def headline(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longreprtext).partition("\n")[0]


def _gist(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return f"{crash.path}:{crash.lineno} {headline(report)}" if crash else report.longreprtext


def listed(ranks: Collection[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, sorted(ranks)))
