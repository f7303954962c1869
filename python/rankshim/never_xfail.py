"""Failures that an xfail mark is not about, such as a launcher's refusal."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import NoReturn

import pytest

_APPLIES = pytest.StashKey[bool]()


def fail(item: pytest.Item, message: str, *, pytrace: bool = False) -> NoReturn:
    __tracebackhide__ = True
    plugins = item.config.pluginmanager
    if not plugins.has_plugin(__name__):
        plugins.register(sys.modules[__name__])
    item.stash[_APPLIES] = True
    pytest.fail(message, pytrace=pytrace)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if item.stash.get(_APPLIES, False):
        del item.stash[_APPLIES]
        if call.excinfo and vars(report).pop("wasxfail", None) is not None:
            report.outcome = "failed"
    return report
