"""Checks that the code depends one way, as docs/architecture.md says.

A file depends on each file that it names in an import or a path. A name that is re-exported counts
as naming the file that defines it. Method calls are not seen.
"""

import ast
import graphlib
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SRC = ROOT / "src"

# A module or an item, as the names between `::`.
RustPath = tuple[str, ...]
Graph = dict[Path, set[Path]]

RUST_USE = re.compile(r"\buse ([\w\s:{},*]+);")


def paths_in_use(tree: str) -> Iterator[tuple[str, RustPath]]:
    """Each name that a `use` brings in, and its path."""
    prefixes: list[RustPath] = [()]
    for words, mark in re.findall(r"([^{},]*)([{},])", tree + ","):
        path, _, alias = words.strip().partition(" as ")
        whole = prefixes[-1] + tuple(name for name in path.split("::") if name not in ("", "self"))
        if mark == "{":
            prefixes.append(whole)
        elif path:
            yield alias or whole[-1], whole
        if mark == "}":
            prefixes.pop()


class RustFile:
    def __init__(self, file: Path) -> None:
        self.file = file
        code = re.sub(r"(?m)(^|\s)//.*", "", file.read_text())
        used = [named for tree in RUST_USE.findall(code) for named in paths_in_use(tree)]
        written_out = re.findall(r"\w+(?:::\w+)+", RUST_USE.sub("", code))
        self.imports = dict(used)
        self.paths = [path for _, path in used] + [tuple(p.split("::")) for p in written_out]


def rust_graph() -> Graph:
    modules = {}
    for file in SRC.rglob("*.rs"):
        names = file.relative_to(SRC).with_suffix("").parts
        modules[names[:-1] if file.stem in ("mod", "lib") else names] = RustFile(file)

    def defining_module(module: RustPath, path: RustPath) -> RustPath:
        """`module` itself if the path leads out of the crate."""
        if not path:
            return module
        name, rest = path[0], path[1:]
        if name == "crate":
            return defining_module((), rest)
        if name == "super":
            return defining_module(module[:-1], rest)
        if (*module, name) in modules:
            return defining_module((*module, name), rest)
        imported = modules[module].imports.get(name)
        if imported and imported[0] != name:
            return defining_module(module, imported + rest)
        return module

    return {
        source.file: {modules[defining_module(module, path)].file for path in source.paths}
        for module, source in modules.items()
    }


def python_graph() -> Graph:
    files = {
        ".".join(file.relative_to(ROOT / "python").with_suffix("").parts): file
        for file in (ROOT / "python/rankshim").rglob("*.py")
    }

    def imported_names(file: Path) -> Iterator[str]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = ".".join(filter(None, ["rankshim" if node.level else "", node.module]))
                yield module
                yield from (f"{module}.{alias.name}" for alias in node.names)

    return {
        file: {files[name] for name in imported_names(file) if name in files}
        for file in files.values()
    }


@pytest.mark.parametrize("read_graph", [rust_graph, python_graph])
def test_no_files_form_a_cycle(read_graph):
    graph = {file: named - {file} for file, named in read_graph().items()}
    assert any(graph.values())
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        cycle = [str(file.relative_to(ROOT)) for file in reversed(error.args[1])]
        pytest.fail(" names ".join(cycle), pytrace=False)


def test_folders_use_only_those_listed_after_them():
    page = (ROOT / "docs/architecture.md").read_text()
    order = re.findall(r"(?m)^\| `src/(\w+)/` \|", page)
    assert sorted(order) == sorted(path.name for path in SRC.iterdir() if path.is_dir())

    def place(file: Path) -> int:
        return -1 if file.parent == SRC else order.index(file.relative_to(SRC).parts[0])

    upward = [
        f"{file.relative_to(ROOT)} names {other.relative_to(ROOT)}"
        for file, named in rust_graph().items()
        for other in named
        if place(other) < place(file)
    ]
    assert upward == []
