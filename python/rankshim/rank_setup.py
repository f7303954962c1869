"""What new ranks are told first, so that they run the same session as pytest's own process."""

from __future__ import annotations

import fcntl
import functools
import os
import random
import sys
import tempfile
from collections import defaultdict
from types import ModuleType
from typing import Any

import pytest

from rankshim import marks, reports
from rankshim.messages import RankSetup
from rankshim.places import PLACE

REPORT_HOOKS = (
    "pytest_collectreport",
    "pytest_runtest_logstart",
    "pytest_runtest_logreport",
    "pytest_runtest_logfinish",
)


class SetupMaker:
    def __init__(self, config: pytest.Config, collected: list[pytest.Item] | None) -> None:
        """`collected` is None if the ranks collect."""
        self._config, self._collected = config, collected

    def make(self) -> RankSetup:
        return {**self._fixed, "path": [os.fspath(entry) for entry in sys.path]}

    @functools.cached_property
    def _fixed(self) -> RankSetup:
        config = self._config
        _expect_coverage_from_ranks(config)
        node_ids = [argument.partition("::")[2] for argument in config.args]
        by_test = getattr(config.option, "lf", False) or any("[" in node for node in node_ids)
        hooks = (getattr(config.hook, name) for name in REPORT_HOOKS)
        return RankSetup(
            arguments=_arguments(config),
            argv=sys.argv,
            is_capturing=getattr(config.option, "capture", "no") != "no",
            path=[],
            temp_folder=_temp_folder(config),
            reporters=sorted({source_of(each) for hook in hooks for each in hook.get_hookimpls()}),
            seed=random.SystemRandom().getrandbits(32),
            log_file=_share_log_file(config),
            collected=None if self._collected is None else _places(self._collected),
            selection="tests" if by_test else "functions" if any(node_ids) else "files",
        )


def source_of(implementation: Any) -> str:
    """Names a hook's implementation alike in every process, which a plugin's name does not."""
    code = getattr(implementation.function, "__code__", None)
    return str(code.co_filename if code else implementation.plugin_name)


def _arguments(config: pytest.Config) -> list[str]:
    # The ranks import this package before pytest, which would warn of that.
    ours = ["-Wignore:Module already imported"]
    for plugin in config.invocation_params.plugins or ():
        if isinstance(plugin, str | ModuleType):
            ours += ["-p", plugin if isinstance(plugin, str) else plugin.__name__]
        else:
            text = f"the plugin object {type(plugin).__name__} does not reach the ranks; use -p"
            reports.warn(config, text)
    if (seed := getattr(config.option, "randomly_seed", None)) is not None:
        ours.append(f"--randomly-seed={seed}")
    given = [os.fspath(argument) for argument in config.invocation_params.args]
    end_of_options = given.index("--") if "--" in given else len(given)
    return given[:end_of_options] + ours + given[end_of_options:]


def _temp_folder(config: pytest.Config) -> str:
    if factory := getattr(config, "_tmp_path_factory", None):
        return str(factory.mktemp("ranks"))
    folder = tempfile.TemporaryDirectory(prefix="rankshim.", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    return folder.name


def _share_log_file(config: pytest.Config) -> str:
    """Gives its path. What this process writes from now on goes after the ranks' lines."""
    logging = config.pluginmanager.get_plugin("logging-plugin")
    if logging is None:
        return os.devnull
    fcntl.fcntl(logging.log_file_handler.stream, fcntl.F_SETFL, os.O_APPEND)
    return str(logging.log_file_handler.baseFilename)


def _places(collected: list[pytest.Item]) -> dict[str, list[list[str]]]:
    places = defaultdict(list)
    for item in filter(marks.has_ranks, collected):
        places[str(item.path)].append(item.stash[PLACE])
    return places


def _expect_coverage_from_ranks(config: pytest.Config) -> None:
    """It is no mistake that this process runs none of the measured code."""
    controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    if controller:
        controller.cov._warn_no_data = controller.cov._warn_unimported_source = False
