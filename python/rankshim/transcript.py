"""The log and record of a test that runs on ranks, and its output for pytest's report."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shlex
import sys
import time
from collections import defaultdict
from datetime import datetime, timezone
from pathlib import Path
from typing import BinaryIO

from rankshim.launch import Launch
from rankshim.plans import Job

KEPT_BYTES = 256 << 10
"""How much of each stream's end goes into the report; the log has it all."""

NO_FAILURES = ("passed", "flaky", "skipped", "xfailed")


class Transcript:
    def __init__(self, job: Job, *, echo: bool) -> None:
        self._job = job
        self._echo = echo
        self._kept: dict[tuple[str, str], bytes] = defaultdict(bytes)
        self._speaker = ""
        self._log: BinaryIO | None = None
        self._stem = job.log.removesuffix(".log")
        self._record: BinaryIO | None = None
        self.restart_clock()
        try:
            Path(job.log).parent.mkdir(parents=True, exist_ok=True)
            path = f"{self._stem}.rankshim.json"
            self._record = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", 0)  # noqa: SIM115
            # The lock makes a `rankshim.run` inside the test, of the same name, use other files.
            with contextlib.suppress(OSError):
                fcntl.flock(self._record, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._retire_log(self._record.read())
            self._log = open(job.log, "xb", buffering=0)  # noqa: SIM115
        except OSError as cause:
            print(f"rankshim: warning: cannot write {job.log}: {cause}", file=sys.stderr)
        self._write(f"# {shlex.join(job.command)} -m pytest {shlex.quote(job.name)}\n".encode())
        self._write_record(verdict="running")

    def restart_clock(self) -> None:
        self._started = time.time()

    def _retire_log(self, last_record: bytes) -> None:
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
            if json.loads(last_record)["verdict"] not in NO_FAILURES:
                os.replace(self._job.log, f"{self._stem}.failed.log")
        Path(self._job.log).unlink(missing_ok=True)

    def _write(self, data: bytes) -> None:
        if self._log is not None:
            with contextlib.suppress(OSError):
                self._log.write(data)

    def _write_record(self, **outcome: object) -> None:
        started = datetime.fromtimestamp(self._started, timezone.utc)
        record: dict[str, object] = {
            "version": 1,
            "name": self._job.name,
            **dict.fromkeys(["verdict", "reason", "exit_code", "signal", "duration_s"]),
            "started": started.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "attempts": 1,
            "command": self._job.command,
            "ranks": self._job.ranks or 1,
            "backend": self._job.backend,
            "gpus": [],
            "log": self._job.log,
        }
        if self._record is not None:
            with contextlib.suppress(OSError):
                # Padded over the old text, since truncating would make ext4 flush the file.
                text = json.dumps(record | outcome).ljust(self._record.seek(0, os.SEEK_END) - 1)
                os.pwrite(self._record.fileno(), f"{text}\n".encode(), 0)

    def take_output(self, launch: Launch) -> None:
        sources = [
            (f"rank {rank.number}", stream, tail)
            for rank in launch.ranks
            for stream, tail in (rank.output or {}).items()
        ]
        for speaker, stream, tail in [*sources, ("launcher", "stderr", launch.output)]:
            for piece in tail.read():
                self.add(speaker, piece)
                kept = self._kept[stream, speaker] + piece
                self._kept[stream, speaker] = kept[-KEPT_BYTES:]
                if self._echo:
                    out = sys.stdout if stream == "stdout" else sys.stderr
                    print(piece.decode(errors="replace"), end="", file=out, flush=True)

    def add(self, speaker: str, data: bytes) -> None:
        if speaker != self._speaker:
            self._write(f"\n# {speaker}\n".encode())
            self._speaker = speaker
        self._write(data)

    def pop_launchers_output(self) -> str:
        """What the launcher and the binary said, such as the hang report."""
        said = self._kept.pop(("stderr", "launcher"), b"").decode(errors="replace")
        # That line points to the launch's log, which has none of the ranks' output.
        return said.split("Test failed - see log:")[0].strip()

    def captured(self, stream: str) -> str:
        """A stream's output, rank by rank, unless it was shown as it came."""
        parts = []
        for (kept_stream, speaker), kept in sorted(self._kept.items()):
            if kept_stream == stream and not self._echo:
                text = kept.decode(errors="replace")
                is_alone = self._job.ranks is None and speaker != "launcher"
                parts.append(text if is_alone else f"[{speaker}]\n{text.rstrip()}\n")
        return "".join(parts)

    def finish(self, **outcome: object) -> None:
        self._write_record(duration_s=round(time.time() - self._started, 6), **outcome)
        for file in filter(None, [self._log, self._record]):
            file.close()
