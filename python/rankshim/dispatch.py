"""Running tests on warm ranks, while pytest's own protocol goes on here around empty phases."""

from __future__ import annotations

import os
from collections.abc import Generator, Hashable

import pytest

from rankshim import merge
from rankshim.attempt import Attempt, Result
from rankshim.launch import Launch
from rankshim.plans import IS_UNEXCUSED, JOB, Job
from rankshim.transcript import Transcript

MOST_IDLE_LAUNCHES = 4
CLOSE_PATIENCE_S = 60.0
"""How long ranks get to tear down their session's fixtures and finalise MPI."""
AFTER_FAILURE_S = 5.0
"""The same for ranks whose state is in doubt."""

RESULT = pytest.StashKey[Result]()
NEXT_ITEM = pytest.StashKey[pytest.Item | None]()


def _environment(job: Job) -> dict[str, str]:
    """From `os.environ`, which lacks what MPI would have set had a test module initialised it."""
    # With a seed each, ranks would order a set of parameters differently.
    env = {"PYTHONHASHSEED": "0", **os.environ, **dict(job.env)}
    env.pop("PYTEST_CURRENT_TEST", None)
    return env


def _key(job: Job) -> Hashable:
    """Equal for tests that can share a launch."""
    own = job.name if job.fresh or job.watches_output else None
    return (own, job.command, job.gpus, frozenset(_environment(job).items()))


def _shared_depth(item: pytest.Item, following: pytest.Item | None) -> int:
    pairs = zip(item.listchain()[:-1], following.listchain() if following else [], strict=False)
    return sum(ours is theirs for ours, theirs in pairs)


class Dispatcher:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._launches: dict[Hashable, Launch] = {}
        """Least recently used first."""
        self._troubles: list[str] = []
        """What went wrong between tests, for the next teardown to report."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if JOB in item.stash:
            item.stash[NEXT_ITEM] = nextitem
            # Fixtures and body are the ranks' business.
            vars(item).update(fixturenames=[], runtest=lambda: self._raise_fault(item))
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs all three phases on the ranks. Skip marks have had their turn by now."""
        job = item.stash.get(JOB, None)
        if job is None:
            return
        for attempt in range(1, job.retries + 2):
            transcript = Transcript(job, echo=self._config.option.capture == "no")
            result, gpus = self._run(item, job, transcript)
            verdict, reason = merge.verdict(result, job)
            if verdict == "passed" and attempt > 1:
                verdict, reason = "flaky", f"passed on attempt {attempt}"
            transcript.finish(verdict=verdict, reason=reason, attempts=attempt, gpus=gpus)
            if result.fault:
                said = transcript.pop_launchers_output()
                result.fault = "\n".join(filter(None, [result.fault, said, f"log: {job.log}"]))
            item.stash[RESULT] = result
            if verdict not in ("failed", "crashed", "timeout") or attempt > job.retries:
                for stream in ("stdout", "stderr"):
                    item.add_report_section("call", stream, transcript.captured(stream))
                return

    def _run(self, item: pytest.Item, job: Job, transcript: Transcript) -> tuple[Result, object]:
        key = _key(job)
        if key in self._launches and self._launches[key].has_ended:
            self._end(key)
        launch = self._launches.pop(key, None) or Launch(job, self._config, _environment(job))
        self._launches[key] = launch
        is_own = job.fresh or job.watches_output
        following = None if is_own else item.stash[NEXT_ITEM]
        result = Attempt(item, job, launch, transcript).run(_shared_depth(item, following))
        self._troubles += result.troubles
        if is_own and result.is_clean:
            launch.close(CLOSE_PATIENCE_S)
            transcript.take_output(launch)
            record = launch.record()
            # To the binary, a test under an xfail rule has xpassed if its ranks exit 0.
            if record["verdict"] == "skipped":
                result.skip = record["reason"]
            elif record["verdict"] not in ("passed", "xpassed"):
                result.fault, result.fault_verdict = record["reason"], "failed"
        gpus = launch.record()["gpus"] if launch.holds_gpus else []
        if is_own or not result.is_clean:
            is_known = result.has_failed or bool(result.fault or result.skip) or result.is_clean
            self._end(key, AFTER_FAILURE_S if is_known else CLOSE_PATIENCE_S, quietly=is_known)
        return result, gpus

    def _raise_fault(self, item: pytest.Item) -> None:
        result = item.stash[RESULT]
        if result.fault:
            item.stash[IS_UNEXCUSED] = result.fault_verdict == "error"
            pytest.fail(result.fault, pytrace=False)
        if result.skip:
            pytest.skip(result.skip)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        result = item.stash.get(RESULT, None)
        if result and call.excinfo is None and not result.fault:
            merge.fill(report, result, item.stash[JOB])
        elif not result and JOB in item.stash and report.skipped:
            # It never reached the ranks, and an earlier pass must not be left standing.
            reason = merge.skip_reason(report)
            Transcript(item.stash[JOB], echo=False).finish(
                verdict="skipped", reason=reason, attempts=0
            )
        if result and call.when == "teardown":
            del item.stash[RESULT]
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """Ends the launches that are done with, and any that would sit idle on GPUs."""
        job = nextitem.stash.get(JOB, None) if nextitem else None
        surplus = list(self._launches)[:-MOST_IDLE_LAUNCHES]
        for key, launch in list(self._launches.items()):
            is_in_the_way = launch.holds_gpus and (job is None or key != _key(job))
            if nextitem is None or key in surplus or is_in_the_way:
                self._end(key)
        troubles, self._troubles = self._troubles, []
        if troubles:
            item.stash[IS_UNEXCUSED] = True
            pytest.fail("\n".join(troubles), pytrace=False)

    def pytest_sessionfinish(self) -> None:
        """Only a session that was cut short has launches left."""
        for key in list(self._launches):
            self._end(key, AFTER_FAILURE_S, quietly=True)

    def _end(
        self, key: Hashable, patience_s: float = CLOSE_PATIENCE_S, *, quietly: bool = False
    ) -> None:
        launch = self._launches.pop(key)
        try:
            if not launch.is_busy:
                launch.close(patience_s)
        finally:
            launch.kill()
        if not (quietly or launch.is_busy or launch.record()["verdict"] in ("passed", "xpassed")):
            tails = [tail for rank in launch.ranks for tail in (rank.output or {}).values()]
            said = b"".join(piece for tail in [*tails, launch.output] for piece in tail.read())
            self._troubles.append(
                f"the ranks did not end cleanly:\n{said.decode(errors='replace')}"
            )
