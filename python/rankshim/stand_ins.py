"""Tests with a `ranks` mark that may exist on the ranks alone.

pytest's own process is a world of one, so it misses a test under `if comm.size > 1`, or in a file
that skips itself. Each such test gets a stand-in, and the ranks say whether it exists.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

import pytest

from rankshim.reports import skip_reason

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class StandIn(pytest.Item):
    reason: str
    """Why it is skipped if the ranks lack it too, or there are none."""
    line: int

    def runtest(self) -> None:
        raise AssertionError("a stand-in runs on ranks")

    def reportinfo(self) -> tuple[str, int, str]:
        return str(self.path), self.line, self.name


def add_to(report: pytest.CollectReport, module: pytest.Module, source: bytes) -> None:
    if report.failed:
        return
    names = {} if report.skipped else vars(module.obj)
    reason = skip_reason(report) or "it is defined under a condition that does not hold"
    for place, line, mark in _marked_tests(ast.parse(source).body, [], None, names):
        if module.funcnamefilter(place[-1]) and not _is_defined(place, names):
            item = StandIn.from_parent(module, name="::".join(place))
            item.reason, item.line = reason, line - 1
            item.add_marker(mark)
            item.add_marker(pytest.mark.skipif(True, reason=reason))
            if all(other.name != item.name for other in report.result):
                report.result.append(item)
            report.outcome, report.longrepr = "passed", None


def _is_defined(place: list[str], names: dict[str, object]) -> bool:
    found = names.get(place[0])
    for name in place[1:]:
        found = getattr(found, name, None)
    return found is not None


def _marked_tests(
    body: list[ast.stmt],
    outer: list[str],
    mark: pytest.MarkDecorator | None,
    names: dict[str, object],
) -> Iterator[tuple[list[str], int, pytest.MarkDecorator]]:
    """The place, line and `ranks` mark of each function that has or inherits one."""
    statements = list(_statements(body))
    for statement in statements:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "pytestmark":
            mark = _ranks_mark([statement.value], names) or mark
    for statement in statements:
        if isinstance(statement, (ast.ClassDef, *DEFINITIONS)):
            own, place = (
                _ranks_mark(statement.decorator_list, names) or mark,
                [*outer, statement.name],
            )
            if isinstance(statement, ast.ClassDef):
                yield from _marked_tests(statement.body, place, own, names)
            elif own:
                yield place, statement.lineno, own


def _statements(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """Those of a scope, in every branch."""
    pending: list[ast.AST] = list(reversed(body))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (ast.ClassDef, ast.expr, *DEFINITIONS)):
            pending += list(ast.iter_child_nodes(node))[::-1]


def _ranks_mark(
    expressions: list[ast.expr], names: dict[str, object]
) -> pytest.MarkDecorator | None:
    for node in (node for expression in expressions for node in ast.walk(expression)):
        named = names.get(node.id) if isinstance(node, ast.Name) else None
        if isinstance(named, pytest.MarkDecorator) and named.name == "ranks":
            return named
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("mark.ranks"):
            return _as_written(node)
    return None


def _as_written(call: ast.Call) -> pytest.MarkDecorator:
    mark: pytest.MarkDecorator = pytest.mark.ranks
    try:
        settings = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
        return mark.with_args(ast.literal_eval(call.args[0]), **settings)
    except (ValueError, IndexError):
        # If this guess is wrong, the ranks will say that they collect another test.
        return mark.with_args(2)
