"""Keeping a rank's other plugins from doing again what pytest's own process does."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from rankshim import reruns, snapshots
from rankshim.messages import RankSetup
from rankshim.rank_setup import REPORT_HOOKS, source_of

# What only the process that the user started may do: write reports, use the cache, start workers.
PARENTS_OPTIONS: dict[str, object] = {
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "debug", "pastebin"]),
    **dict.fromkeys(["lf", "failedfirst", "newfirst", "cacheclear", "usepdb", "trace"], False),
    **dict.fromkeys(["stepwise", "stepwise_skip", "stepwise_reset", "distload"], False),
    **dict.fromkeys(["numprocesses", "maxfail"], 0),
    "collectonly": False,
    # The service captures, so that a crash loses nothing.
    "capture": "no",
    "log_file": os.devnull,
    "dist": "no",
    "tx": [],
    # Or else pytest-cov erases what the others have measured.
    "cov_append": True,
}

# By plugin: hooks that would rerun a test on this rank alone, or combine all ranks' coverage.
PARENTS_HOOKS = {
    reruns.PLUGIN: ["pytest_runtest_protocol", "pytest_runtest_teardown"],
    "_cov": ["pytest_runtestloop"],
}


class LateOptions:
    def __init__(self) -> None:
        self.changed: dict[str, object] = {}

    def pytest_configure(self, config: pytest.Config) -> None:
        options = vars(config.option)
        self.changed = {
            key: options[key] for key, ours in PARENTS_OPTIONS.items() if options[key] != ours
        }
        options.update(PARENTS_OPTIONS)


class OtherPlugins:
    def __init__(self, setup: RankSetup, size: int) -> None:
        self._reporters = set(setup["reporters"])
        self._seed = setup["seed"] if size > 1 else None
        self._log_file = setup["log_file"]
        self._coverage: Any = None
        self._config: pytest.Config | None = None
        self.late_options = LateOptions()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        for name in ("lfplugin", "nfplugin"):
            early_config.pluginmanager.set_blocked(name)
        vars(early_config.known_args_namespace).update(PARENTS_OPTIONS)
        # Hooks run newest first, so this one's come after each conftest.py's and before the rest.
        early_config.pluginmanager.register(self.late_options)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        vars(config.option).update(PARENTS_OPTIONS)
        controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
        self._coverage = controller and controller.cov
        return (yield)

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        # Nobody sees a rank's summary, and its terminal reporter has counted no test.
        muted = ["pytest_terminal_summary", *PARENTS_HOOKS.get(manager.get_name(plugin), [])]
        for name in [*REPORT_HOOKS, *muted]:
            hook = getattr(manager.hook, name)
            own = [each for each in hook.get_hookimpls() if each.plugin is plugin]
            if own and (name in muted or source_of(own[0]) in self._reporters):
                hook._remove_plugin(plugin)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._config = session.config
        snapshots.keep_unused(session.config)
        if logging := session.config.pluginmanager.get_plugin("logging-plugin"):
            os.makedirs(os.path.dirname(self._log_file), exist_ok=True)
            stream = open(self._log_file, "a", encoding="utf-8")  # noqa: SIM115
            logging.log_file_handler.setStream(stream).close()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """The service keeps pytest-timeout's limit."""
        return True

    def before_test(self, item: pytest.Item, attempt: int) -> None:
        reruns.begin_attempt(item, attempt)
        # All ranks must draw the same examples. Its option would import Hypothesis for any suite.
        hypothesis: Any = sys.modules.get("hypothesis.core")
        if hypothesis and self._seed is not None:
            if hypothesis.global_force_seed is None:
                hypothesis.global_force_seed = self._seed
            if getattr(getattr(item, "obj", None), "is_hypothesis_test", False):
                option = f"--hypothesis-seed={hypothesis.global_force_seed}"
                item.add_report_section("call", "Hypothesis", f"The ranks drew with {option}")

    def save_results(self) -> None:
        """After each test, since the next may end this process."""
        if self._config:
            snapshots.save(self._config)
        if self._coverage:
            # `save` would also search the source folders each time.
            self._coverage._collector.flush_data()
