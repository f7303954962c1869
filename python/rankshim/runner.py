"""The `rankshim` fixture."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence

import pytest

from rankshim import marks, never_xfail, service
from rankshim.messages import Exited, Spec, as_bytes, as_text
from rankshim.plans import HAS_XFAIL_RULE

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
        spec = Spec(name=as_text(self._item.nodeid))
        if timeout is not None:
            spec["timeout"] = str(timeout)
        if (gpus := marks.gpus(self._item) if gpus is None else gpus) is not None:
            spec["gpus"] = gpus
        done, exited = self._run(spec, words, {**os.environ, **(env or {})})

        if exited and exited["verdict"] == "skipped":
            pytest.skip(exited["reason"] or "")
        if exited and exited["verdict"] == "xfailed":
            pytest.xfail(exited["reason"] or "")
        if check and done.returncode != 0:
            streams = {"stdout": done.stdout, "stderr": done.stderr}
            ends = (f"--- end of {which}\n{_end(text)}" for which, text in streams.items() if text)
            message = "\n".join([f"{shlex.join(words)} did not pass", *ends])
            if HAS_XFAIL_RULE in self._item.stash:
                # The service has applied the rule, so this is a stale rule or an error.
                never_xfail.fail(self._item, message, pytrace=True)
            pytest.fail(message)
        return done

    def _run(
        self, spec: Spec, words: list[str], env: dict[str, str]
    ) -> tuple[subprocess.CompletedProcess[str], Exited | None]:
        """There is no verdict for bad options, nor for a command that only lists tests."""
        process, channel = service.start(
            self._item.config,
            command=(spec, [as_bytes(word) for word in words]),
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        exited = None
        with process, contextlib.closing(channel):
            try:
                stdout, stderr = process.communicate()
            except BaseException:
                process.terminate()
                process.communicate()
                raise
            with contextlib.suppress(EOFError):
                _, exited = channel.receive()
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr), exited


def _end(text: str) -> str:
    return "\n".join(text[-LINES_SHOWN * 400 :].splitlines()[-LINES_SHOWN:])
