"""Asking the binary, in one call, what is to become of each collected test."""

from __future__ import annotations

import gc
import json
import shlex
import sys
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import pytest

from rankshim import binary, marks


@dataclass(frozen=True)
class Job:
    """How a test that runs outside this process is to be run."""

    name: str
    command: tuple[str, ...]
    ranks: int | None
    """None for an isolated test, which has no launcher."""
    gpus: int | None
    env: tuple[tuple[str, str], ...]
    timeout: float | None
    retries: int
    xfail: str | None
    fresh: bool
    watches_output: bool
    backend: str
    log: str


JOB = pytest.StashKey[Job]()
IS_UNEXCUSED = pytest.StashKey[bool]()
"""Set when the phase under way fails for a cause that an xfail mark is not about."""
HAS_XFAIL_RULE = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if item.stash.get(IS_UNEXCUSED, False):
        del item.stash[IS_UNEXCUSED]
        if call.excinfo and vars(report).pop("wasxfail", None) is not None:
            report.outcome = "failed"
    return report


def apply(config: pytest.Config, items: list[pytest.Item]) -> None:
    # On a large suite, collections over pytest's heap would take longer than the work.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        _apply(config, items)
    finally:
        if was_collecting:
            gc.enable()


def _apply(config: pytest.Config, items: list[pytest.Item]) -> None:
    launcher = shlex.split(config.option.rankshim_launcher or config.getini("rankshim_launcher"))
    questions = [_Question(item, launcher) for item in items]
    answers = binary.ask(
        "--explain",
        "--format=json",
        "--tests=-",
        *binary.flags(config),
        stdin=json.dumps({"tests": [question.as_ctest() for question in questions]}),
        folder=config.invocation_params.dir,
    )
    for question, plan in zip(questions, answers, strict=True):
        question.settle(plan)
    if not config.pluginmanager.has_plugin(__name__):
        config.pluginmanager.register(sys.modules[__name__])
    has_jobs = any(question.command for question in questions)
    if has_jobs and not config.pluginmanager.has_plugin("rankshim-dispatch"):
        from rankshim.dispatch import Dispatcher

        config.pluginmanager.register(Dispatcher(config), "rankshim-dispatch")


class _Question:
    __slots__ = ("command", "gpus", "item", "name", "ranks")

    def __init__(self, item: pytest.Item, launcher: list[str]) -> None:
        self.item = item
        self.name = binary.name_of(item)
        marked = {mark.name for mark in item.iter_markers()}
        self.ranks = marks.ranks(item) if "ranks" in marked else None
        self.gpus = marks.gpus(item) if "gpus" in marked else None
        self.command: tuple[str, ...] = ()
        if self.ranks:
            self.command = (*launcher, "-n", str(self.ranks.count), sys.executable)
        elif item.config.option.rankshim_isolate and isinstance(item, pytest.Function):
            self.command = (sys.executable,)

    def as_ctest(self) -> dict[str, object]:
        """The test in the form of CTest's JSON, which is how the binary takes a suite."""
        if self.gpus is None and not self.command:
            return {"name": self.name}
        flags = [] if self.gpus is None else [f"--gpus={self.gpus}"]
        if self.ranks and self.ranks.timeout is not None:
            flags.append(f"--timeout={self.ranks.timeout}")
        command = ["rankshim", *flags, f"--name={self.name}", "--"]
        return {"name": self.name, "command": [*command, *(self.command or [sys.executable])]}

    def settle(self, plan: dict[str, Any]) -> None:
        item, needed = self.item, plan["gpus_needed"]
        if plan["action"] == "error":
            raise pytest.UsageError(f"rankshim: {plan['reason']}")
        if plan["action"] == "skip":
            is_pinned = item.config.option.rankshim_workers == "pin" and (needed or 0) > 1
            hint = " (--rankshim-workers=pin gives each worker one GPU)" if is_pinned else ""
            item.add_marker(pytest.mark.skip(reason=plan["reason"] + hint))
        elif plan["xfail"]:
            item.add_marker(pytest.mark.xfail(reason=plan["xfail"], strict=True))
            item.stash[HAS_XFAIL_RULE] = True
        if self.command:
            item.stash[JOB] = Job(
                name=self.name,
                command=self.command,
                ranks=self.ranks.count if self.ranks else None,
                gpus=needed if plan["gpus_available"] else None,
                env=tuple(plan["rank_env"].items()),
                timeout=plan["timeout"],
                retries=0 if plan["xfail"] else plan["retries"],
                xfail=plan["xfail"],
                fresh=item.config.option.rankshim_fresh or bool(self.ranks and self.ranks.fresh),
                watches_output=plan["watches_output"],
                backend=plan["backend"],
                log=plan["log"],
            )
