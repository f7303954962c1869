"""From the service's decision on a test, and its ranks' reports, to what pytest shows."""

from __future__ import annotations

import copy
import json
import warnings
from collections import defaultdict
from typing import Any

import pytest

from rankshim.messages import Decision


class Result:
    def __init__(self, item: pytest.Item, decision: Decision, size: int | None) -> None:
        """`size` is None for an isolated test."""
        self._item, self._decision, self._size = item, decision, size
        self._evidence = decision["evidence"]
        self._reports = [(rank, json.loads(data)) for rank, data in self._evidence["reports"]]

    def pass_on_output_and_warnings(self) -> None:
        item, evidence = self._item, self._evidence
        stderr = evidence["stderr"]
        if evidence["launcher_output"] and evidence["deciding_report"] is not None:
            stderr += f"[launcher]\n{evidence['launcher_output']}"
        item.add_report_section("call", "stdout", evidence["stdout"])
        item.add_report_section("call", "stderr", stderr)
        for category, text, file, line in map(json.loads, evidence["warnings"]):
            warning = warnings.WarningMessage(text, type(category, (Warning,), {}), file, line)
            arguments = {"when": "runtest", "nodeid": item.nodeid, "location": None}
            recorded = item.config.hook.pytest_warning_recorded
            recorded.call_historic(kwargs={"warning_message": warning, **arguments})

    def raise_unless_reported(self) -> None:
        """Gives pytest a verdict that is not one rank's, such as a crash or a rule's."""
        verdict, reason = self._decision["verdict"], self._decision["reason"] or ""
        if self._evidence["deciding_report"] is not None:
            return
        if verdict == "skipped":
            raise pytest.skip.Exception(reason, _use_item_location=True)
        if verdict == "xfailed":
            pytest.xfail(reason)
        tracebacks = [f"rank {rank}:\n{each.longreprtext}" for rank, each in self._failures()]
        parts = [reason, *tracebacks[:1], self._evidence["launcher_output"].strip(), self._log()]
        pytest.fail("\n".join(filter(None, parts)), pytrace=False)

    def fill(self, report: pytest.TestReport) -> None:
        """Makes `report`, which this process made for an empty phase, tell what the ranks did.

        It becomes that of the rank whose report gave the verdict.
        """
        if self._evidence["deciding_report"] is None:
            return
        lead, deciding = self._reports[self._evidence["deciding_report"]]
        in_phase = [(rank, data) for rank, data in self._reports if data["when"] == report.when]
        # A phase's own report follows those of its subtests.
        of_lead = [data for rank, data in in_phase if rank == lead]
        if not of_lead:
            return
        shown = deciding if deciding["when"] == report.when else of_lead[-1]
        report.outcome, report.longrepr = (
            shown["outcome"],
            shown["longrepr"] and self._load(shown).longrepr,
        )
        report.duration = max(data["duration"] for _, data in in_phase)
        report.user_properties = [(name, value) for name, value in shown["user_properties"]]
        report.sections += [(title, text) for title, text in shown["sections"]]
        if "wasxfail" in shown:
            report.wasxfail = shown["wasxfail"]
        if report.failed and self._decision["verdict"] != "xpassed":
            self._name_ranks(report, lead)

    def _name_ranks(self, report: pytest.TestReport, lead: int) -> None:
        # Whole tracebacks differ by the addresses in them.
        alike: dict[str, dict[int, str]] = defaultdict(dict)
        for rank, each in self._failures():
            if rank != lead or each.when == report.when:
                alike[_gist(each)][rank] = each.longreprtext
        ranks = list(alike.pop(_gist(report)))
        notes = [(f"also on {_listed(list(rest))}", rest[min(rest)]) for rest in alike.values()]
        where = f"failed on {_listed(ranks)} of {self._size}"
        notes.append((where if self._size else "failed in the worker", self._log()))
        longrepr: Any = report.longrepr
        if not hasattr(longrepr, "addsection"):
            report.longrepr = "\n".join([str(longrepr), *(f"{a}\n{b}" for a, b in notes)])
            return
        if self._size and longrepr.reprcrash:
            longrepr.reprcrash.message = f"{_listed(ranks)}: {longrepr.reprcrash.message}"
        for title, text in notes:
            longrepr.addsection(title, text)

    def _failures(self) -> list[tuple[int, pytest.TestReport]]:
        failed = ((rank, data) for rank, data in self._reports if data["outcome"] == "failed")
        return [(rank, self._load(data)) for rank, data in failed]

    def _load(self, data: dict[str, Any]) -> pytest.TestReport:
        config, data = self._item.config, dict(data)
        # JSON has turned the tuple of a skip's place and reason into a list.
        if isinstance(data["longrepr"], list):
            data["longrepr"] = tuple(data["longrepr"])
        # Loading takes a traceback's data apart.
        data["longrepr"] = copy.deepcopy(data["longrepr"])
        report: pytest.TestReport = config.hook.pytest_report_from_serializable(
            config=config, data=data
        )
        return report

    def _log(self) -> str:
        return f"log: {self._decision['log']}" if self._decision["log"] else ""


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


def _listed(ranks: list[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, sorted(ranks)))
