"""Runs the samples of each page, in order, on eight stand-in GPUs.

A block with a file name after its language is written to that file. `cmake` blocks add up to a
project, which is built. In a `console` block, each `$` line must print the lines under it, in which
`...`, pids and times stand for anything. It must exit 0, or as its comment `# exits N` says. `sh`
blocks are left out: `test_install.py` runs the one that installs, and the others run these tests
or the benchmark.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(docs C CXX)
enable_testing()
find_package(MPI REQUIRED)
find_package(GTest REQUIRED)
add_executable(ring ring.c)
target_link_libraries(ring MPI::MPI_C)
add_executable(unit unit.cc)
target_link_libraries(unit GTest::gtest_main)
"""


def shell(command):
    return subprocess.run(
        ["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def as_regex(line):
    """Pids, times and the kernel's names differ from run to run."""
    parts = re.split(r"(\.\.\.| +|\d{4}-[-\dT:]+Z|(?<=pid )\d+|\d+\.\d+(?=s)|in __\w+| - )", line)
    varying = (r".*" if part.strip() else " +" for part in parts[1::2])
    return "".join(re.escape(text) + next(varying, "") for text in parts[::2])


def run_console(block):
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        done = shell(command)
        stated = re.search(r"# exits (\d+)$", command)
        code = done.returncode if done.returncode >= 0 else 128 - done.returncode
        assert code == (int(stated[1]) if stated else 0), (command, done.stdout)
        lines = iter(done.stdout.splitlines())
        for wanted in expected.splitlines():
            assert any(re.fullmatch(as_regex(wanted), line) for line in lines), (
                wanted,
                done.stdout,
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_and_links(project, page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        linked = (page.parent / target if target else page).read_text()
        headings = re.findall(r"^#+ (.*)", linked.lower().replace("'", ""), re.MULTILINE)
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings], anchor

    project.add_gpus(8)
    project.set(OMPI_MCA_rmaps_base_oversubscribe=1)
    shutil.copy(ROOT / "tests/data/barrier.c", "ring.c")
    project.write("unit.cc", "#include <gtest/gtest.h>\nTEST(Unit, Works) {}\n")
    (project.path / "bin").mkdir()
    for name in ("mpirun", "mpiexec"):
        (project.path / "bin" / name).symlink_to(shutil.which("mpirun.openmpi"))
    project.monkeypatch.setenv("PATH", str(project.path / "bin"), prepend=":")
    shell("mpicc.openmpi -o ring ring.c").check_returncode()
    if page.name == "README.md":
        # It shows what the GoogleTest page's program prints.
        (source,) = re.findall(
            r"(?s)```cpp halo.cc\n(.*?)```", (ROOT / "docs/gtest.md").read_text()
        )
        project.write("halo.cc", source)
        shell("mpicxx.openmpi -o halo halo.cc -lgtest").check_returncode()
    cmake = CMAKE_PROJECT
    for language, name, block in re.findall(r"^```(\w*) ?(\S*)\n(.*?)^```", text, re.M | re.S):
        if name:
            project.write(name, block)
        if language == "toml":
            run_console(f"$ rankshim --check-rules --rules {name}\n")
        elif language == "cmake":
            cmake += block
            project.write("CMakeLists.txt", cmake)
            run_console(
                "$ cmake -B build -DMPI_EXECUTABLE_SUFFIX=.openmpi && cmake --build build\n"
            )
        elif language == "console":
            run_console(block)
        else:
            assert name or language in ("sh", "text"), f"nothing runs this block:\n{block}"
