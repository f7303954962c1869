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
    python: str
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


class Planned(TypedDict):
    index: int
    skip: str | None
    gpus_needed: int | None
    xfail: str | None


class SessionExit(TypedDict):
    reason: str
    code: int | None


class Evidence(TypedDict):
    reports: list[tuple[int, str]]
    deciding_report: int | None
    warnings: list[str]
    stdout: str
    stderr: str
    launcher_output: str
    could_not_launch: bool
    exit: SessionExit | None


class Decision(TypedDict):
    case: int
    verdict: Verdict
    reason: str | None
    log: str | None
    evidence: Evidence


class Leftovers(TypedDict):
    troubles: list[str]
    holds_gpus: bool


class Exited(TypedDict):
    verdict: Verdict
    reason: str | None


class RankReport(TypedDict):
    verdict: Verdict | None
    reason: str | None
    has_left_body: bool
    traceback: str | None
    data: str | None


class RankSetup(TypedDict):
    """The `data` that new ranks get first."""

    arguments: list[str]
    path: list[str]
    temp_folder: str
    collected: dict[str, list[list[str]]]
    """By file, the place of each test with a `ranks` mark that pytest's own process collected."""
    selection: Literal["files", "functions", "tests"]
    """The least that the arguments select, and so the most of which `collected` is sure."""


class RankOrder(TypedDict):
    """The `data` that tells ranks which test to run."""

    path: str
    place: list[str]
    ranks: int | None
    shared_depth: int
    """How many of the test's collectors are to keep their fixtures for the next test."""
    if_absent: str | None
    """The reason to skip, for a test that may not exist."""


def as_bytes(word: str | bytes | os.PathLike[str]) -> str:
    """A path, word or variable, which need not be UTF-8."""
    return os.fsencode(word).decode("latin-1")


def as_text(text: str) -> str:
    """Text without the lone surrogates that only Python allows."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
