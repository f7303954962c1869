"""The `rankshim` fixture."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence

import pytest

from rankshim import binary, marks
from rankshim.plans import HAS_XFAIL_RULE, IS_UNEXCUSED

SKIP_CODE = 125
LINES_SHOWN = 40


class Runner:
    def __init__(self, item: pytest.Item) -> None:
        self._item = item

    def run(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        timeout: float | str | None = None,
        gpus: int | None = None,
        env: Mapping[str, str] | None = None,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command under rankshim. A skip skips this test; with `check`, a failure fails it.

        `env` is added to this process's variables. `gpus` defaults to the test's `gpus` mark.
        """
        __tracebackhide__ = True
        if isinstance(argv, str):
            raise TypeError("argv is a list of words, not a string")
        words = [os.fspath(word) for word in argv]
        name = binary.name_of(self._item)
        settings = {"timeout": timeout, "gpus": marks.gpus(self._item) if gpus is None else gpus}
        command = [
            binary.path(),
            *binary.flags(self._item.config),
            *(f"--{flag}={value}" for flag, value in settings.items() if value is not None),
            *("--no-banner", "--quiet=0", f"--skip-code={SKIP_CODE}", f"--name={name}", "--"),
            *words,
        ]
        with subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as shim:
            try:
                stdout, stderr = shim.communicate()
            except BaseException:
                shim.terminate()
                shim.communicate()
                raise

        skip_line = rf"(?s:.*)^Skip: {re.escape(name)} \((expected failure: )?((?s:.*))\)\n\Z"
        if shim.returncode == SKIP_CODE and (skip := re.match(skip_line, stderr, re.MULTILINE)):
            (pytest.xfail if skip[1] else pytest.skip)(skip[2])
        if check and shim.returncode != 0:
            # The binary has applied the rule, so this is a stale rule or an error.
            self._item.stash[IS_UNEXCUSED] = HAS_XFAIL_RULE in self._item.stash
            streams = {"stdout": stdout, "stderr": stderr}
            ends = (f"--- end of {which}\n{_end(text)}" for which, text in streams.items() if text)
            pytest.fail("\n".join([f"{shlex.join(words)} did not pass", *ends]))
        return subprocess.CompletedProcess(words, shim.returncode, stdout, stderr)


def _end(text: str) -> str:
    return "\n".join(text[-LINES_SHOWN * 400 :].splitlines()[-LINES_SHOWN:])
