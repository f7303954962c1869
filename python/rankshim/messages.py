"""What pytest, its ranks and the service say to each other; `src/cases/messages.rs` is the other
side, and explains each field. A message is `{kind: body}`."""

from __future__ import annotations

import os
from typing import Literal, TypedDict

Verdict = Literal[
    "passed", "flaky", "skipped", "xfailed", "failed", "crashed", "timeout", "cancelled", "xpassed",
    "error",
]  # fmt: skip


class Session(TypedDict):
    start: str
    root: str
    rules: str | None
    launcher: list[str]
    python: list[str]
    start_timeout: str
    echo: bool
    ignore_xfail: bool


class _Named(TypedDict):
    name: str


class Spec(_Named, total=False):
    ranks: int
    isolated: bool
    fresh: bool
    gpus: int
    timeout: str
    default_timeout: str
    retries: int
    threads: int


class Planned(TypedDict):
    index: int
    skip: str | None
    gpus_needed: int | None
    xfail: str | None


class SessionExit(TypedDict):
    reason: str
    code: int | None


class SessionStop(TypedDict):
    reason: str
    fails: bool


class Evidence(TypedDict):
    reports: list[tuple[int, str]]
    deciding_report: int | None
    is_complete: bool
    seconds: list[float]
    warnings: list[str]
    earlier_cases: int
    stdout: str
    stderr: str
    launcher_output: str
    could_not_launch: bool
    exit: SessionExit | None
    stop: SessionStop | None


class Decision(TypedDict):
    case: int
    verdict: Verdict
    reason: str | None
    log: str | None
    evidence: Evidence
    retried: list[Decision]


class Leftovers(TypedDict):
    troubles: list[str]
    warnings: list[tuple[int, str]]
    holds_gpus: bool


class Exited(TypedDict):
    verdict: Verdict
    reason: str | None


class Welcome(TypedDict):
    """The `setup` message."""

    rank: int
    size: int
    shared_folder: str | None
    data: str


class Run(TypedDict):
    case: int
    attempt: int
    port: int | None
    data: str


class RankReport(TypedDict, total=False):
    verdict: Verdict | None
    reason: str | None
    has_left_body: bool
    traceback: str
    raised_at: str | None
    is_final: bool
    data: str


class RankSetup(TypedDict):
    """The `data` that new ranks get first."""

    arguments: list[str]
    argv: list[str]
    is_capturing: bool
    path: list[str]
    temp_folder: str
    reporters: list[str]
    """The source files of the plugins that hear of each test in pytest's own process."""
    seed: int
    """For Hypothesis."""
    log_file: str
    """pytest's, which the ranks add to."""
    collected: dict[str, list[list[str]]] | None
    """By file, the place of each test with a `ranks` mark that pytest's own process collected, if
    it collected at all."""
    selection: Literal["files", "functions", "tests"]
    """The least that the arguments select, and so the most of which `collected` is sure."""


class RankOrder(TypedDict):
    """The `data` that tells ranks which test to run. In its place, `null` has them collect."""

    path: str
    place: list[str]
    ranks: int | None
    shared_depth: int
    """How many of the test's collectors are to keep their fixtures for the next test."""
    following: tuple[str, list[str]] | None
    """The path and place of the next test."""
    if_absent: str | None
    """The reason to skip, for a test that may not exist."""


class ListedNode(TypedDict):
    kind: str
    name: str
    id: str
    path: str
    parent: int | None
    """An index into the listing's collectors, or None for the session."""


class ListedTest(ListedNode):
    location: tuple[str, int | None, str]
    keywords: list[str]
    marks: list[tuple[str, list[str]]]
    """Those that matter in pytest's own process, with their arguments."""
    place: list[str]
    spec: Spec


class Listing(TypedDict):
    """The `data` of a rank's report on a collection. Only rank 0 describes its tests."""

    ids: list[str]
    """File and place of each test, since a conftest.py may put the rank into node ids."""
    reports: list[dict[str, object]]
    """Of the collectors that failed or were skipped."""
    collectors: list[ListedNode]
    tests: list[ListedTest]
    deselected: list[ListedTest]
    options: dict[str, object]
    """What a conftest.py has set that only pytest's own process can act on."""
    exit_code: int | None
    """Of a session that has ended, as it had no tests."""


def as_bytes(word: str | bytes | os.PathLike[str]) -> str:
    """A path, word or variable, which need not be UTF-8."""
    return os.fsencode(word).decode("latin-1")


def as_text(text: str) -> str:
    """Text without the lone surrogates that only Python allows."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
