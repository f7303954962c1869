#!/usr/bin/env python3
"""Rewrites hot.ld for the code as it is now. For x86-64 Linux.

It links a binary with a map, puts a breakpoint on every function, and notes which are hit.
"""

import bisect
import collections
import ctypes
import itertools
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SCRIPT = """\
/* Written by find_hot_code.py. Start-up is mostly page faults, so the code that ordinary runs
 * reach lies together, and the large constants that it has no use for lie apart. A stale line
 * costs only speed. */
SECTIONS {{
  .text.hot : {{
    KEEP(*(.init))
    *(.iplt)
{hot_code}  }}
}} INSERT BEFORE .text;

SECTIONS {{
  .rodata.cold : {{
    {unicode_tables}
    *libc.a:C-ctype.o(.rodata)
    *libc.a:fpioconst.o(.rodata)
  }}
}} INSERT AFTER .rodata;
"""
TEST = "./rocshmem_functional_tests"
# The commonest first.
CALLS = [
    ["put_n2_w1_z1", TEST, "-a", "2", "-s", "1048576"],
    ["--timeout", "60", "--gpus", "1", "prints", "echo"],
    ["get_n2_w1_z1", TEST],  # It is skipped.
    ["--matrix", "matrix.json"],
]
WATCHER_CALL = ["--watch-rank", ".", "path=", "true"]
# Enough to hold the calls that lead from our own code to `fork`.
STACK_BYTES = 512

TRACEME, CONT, PEEKUSER, POKEUSER, DETACH, SETOPTIONS = 0, 7, 3, 6, 17, 0x4200
FOLLOW_FORKS_AND_EXECS, EVENT_EXEC, ALL_CHILDREN = 0x1E, 4, 0x40000000
RIP, RSP = 16 * 8, 19 * 8
BREAKPOINT = b"\xcc"

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


class Section(NamedTuple):
    address: int
    size: int
    file: str
    name: str

    def pattern(self) -> str:
        """For the linker script, without the parts of a name that change from build to build."""
        if member := re.search(r"/(lib\w+\.a)\((.*)\)", self.file):
            return f"*{member[1]}:{member[2]}({self.name})"
        if self.name == ".text":  # All of one file, such as the C runtime's start-up code.
            return f"*/{Path(self.file).name}(.text)"
        crate_hash, back_reference, number = r"Cs[0-9A-Za-z]{8,}_", r"B\w{0,2}?_", r"\.\d+$"
        # A generic function's name ends with whichever crate happened to supply the one copy.
        name = re.sub(f"{crate_hash}([0-9]+)([a-z_0-9]+)$", without_bare_crate, self.name)
        parts = re.split(f"{crate_hash}|{back_reference}|{number}", name)
        return f"*({'*'.join(filter(None, parts))}*)"


def without_bare_crate(crate: re.Match[str]) -> str:
    """Nothing if the match is a crate and no more, which its name's length tells."""
    return "" if len(crate[2]) == int(crate[1]) else crate[0]


def read_map(file: Path) -> list[Section]:
    row = r"^ *(\w+) +\w+ +(?!0 )(\w+) +\d+ +(\S+):\((\.(?:text|rodata)\S*)\)$"
    rows = re.findall(row, file.read_text(), re.MULTILINE)
    return sorted(Section(int(at, 16), int(size, 16), *names) for at, size, *names in rows)


def section_at(address: int, sections: list[Section]) -> Section | None:
    before = sections[bisect.bisect(sections, address, key=lambda one: one.address) - 1]
    return before if address < before.address + before.size else None


def peek(pid: int, addresses: set[int], length: int) -> dict[int, bytes]:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return {address: os.pread(memory.fileno(), length, address) for address in addresses}


def poke(pid: int, changes: dict[int, bytes]) -> None:
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for address, byte in changes.items():
            os.pwrite(memory.fileno(), byte, address)


def calls_under_way(pid: int, code: range) -> set[int]:
    """Addresses in the innermost functions of a stopped process."""
    top = ptrace(PEEKUSER, pid, RSP, 0)
    stack = memoryview(peek(pid, {top}, STACK_BYTES)[top]).cast("Q")
    return {word for word in [ptrace(PEEKUSER, pid, RIP, 0), *stack] if word in code}


def functions_hit(command: list[str], starts: set[int]) -> tuple[set[int], set[int]]:
    """In the command's own process, and in those that it forks."""
    if (first := os.fork()) == 0:
        ptrace(TRACEME, 0, 0, 0)
        os.execv(command[0], command)
    os.waitpid(first, 0)
    ptrace(SETOPTIONS, first, 0, FOLLOW_FORKS_AND_EXECS)
    original = peek(first, starts, 1)
    poke(first, dict.fromkeys(starts, BREAKPOINT))
    ptrace(CONT, first, 0, 0)
    in_first: set[int] = set()
    in_forks: set[int] = set()
    while True:
        pid, status = os.waitpid(-1, ALL_CHILDREN)
        if not os.WIFSTOPPED(status):
            if pid == first:
                return in_first, in_forks
            continue
        stop, event = os.WSTOPSIG(status), status >> 16
        if stop == signal.SIGSTOP:  # A new process, which lacks the breakpoints hit so far.
            poke(pid, dict.fromkeys(starts, BREAKPOINT))
            in_forks |= calls_under_way(pid, range(min(starts), max(starts)))
        elif stop == signal.SIGTRAP and not event:
            address = ptrace(PEEKUSER, pid, RIP, 0) - 1
            (in_first if pid == first else in_forks).add(address)
            poke(pid, {address: original[address]})
            ptrace(POKEUSER, pid, RIP, address)
        passed_on = 0 if stop in (signal.SIGTRAP, signal.SIGSTOP) else stop
        ptrace(DETACH if event == EVENT_EXEC else CONT, pid, 0, passed_on)


def hot_code(binary: str, sections: list[Section]) -> list[Section]:
    symbols = subprocess.check_output(["nm", binary], text=True)
    starts = {int(at, 16) for at in re.findall(r"^(\w+) [tTWi] ", symbols, re.MULTILINE)}
    subprocess.run([binary, "fill_the_probe_cache", TEST], check=True)
    of_front: list[int] = []
    of_watchdog: list[int] = []
    # Each runs with no earlier log and record, and then with them.
    for words, _ in itertools.product(CALLS, range(2)):
        in_first, in_forks = functions_hit([binary, *words], starts)
        of_front += sorted(in_first)
        of_watchdog += sorted(in_forks)
    of_watcher = sorted(set.union(*functions_hit([binary, *WATCHER_CALL], starts)))
    # The watchdog's lie side by side, since a forked process maps the code that it runs anew.
    hit = [section_at(address, sections) for address in of_watchdog + of_front + of_watcher]
    return [section for section in hit if section]


def unicode_tables(sections: list[Section]) -> str:
    """Those of the regex crates have no names, but no other crate has as many constants."""
    sizes: collections.Counter[str] = collections.Counter()
    for section in sections:
        if section.name.startswith(".rodata..Lanon"):
            sizes[section.pattern()] += section.size
    return sizes.most_common(1)[0][0]


def build(map_file: Path) -> str:
    """Gives the path of a release binary that has its symbols."""
    cargo = ["cargo", "rustc", "--release", "--bin=rankshim", "--message-format=json"]
    flags = ["-Cstrip=none", f"-Clink-arg=-Wl,-Map={map_file}"]
    messages = subprocess.check_output([*cargo, "--", *flags], cwd=ROOT).splitlines()
    return next(path for line in messages if (path := json.loads(line).get("executable")))


def lay_out_suite() -> None:
    """A rocSHMEM suite on eight stand-in GPUs, in the working folder."""
    machines = json.loads((ROOT / "tests/data/machines.json").read_text())["machines"]
    machine = next(one for one in machines if one["id"] == "amd-mi300x-8")
    for folder in machine["dirs"]:
        Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in machine["files"].items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    # Even a traced watchdog has to wait for the end of this test's output, and then for its exit.
    test = "sleep 0.3; exec >&- 2>&-; sleep 0.3"
    for name, line in [("rocshmem_info", "echo '# USE_RO : ON #'"), (TEST, test)]:
        Path(name).write_text(f"#!/bin/sh\n{line}\n")
        Path(name).chmod(0o755)
    matrix = {"kinds": {"test": {"command": TEST}}, "tests": [{"kind": "test"}]}
    Path("matrix.json").write_text(json.dumps(matrix))
    os.environ.update(RANKSHIM_SYSROOT=".", RANKSHIM_CACHE_DIR="cache", RANKSHIM_LOCK_DIR=".")
    os.environ.update(LOG_DIR="logs")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        binary = build(Path(folder, "map"))
        sections = read_map(Path("map"))
        lay_out_suite()
        patterns = dict.fromkeys(section.pattern() for section in hot_code(binary, sections))
    lines = "".join(f"    {pattern}\n" for pattern in patterns)
    script = SCRIPT.format(hot_code=lines, unicode_tables=unicode_tables(sections))
    (ROOT / "link/hot.ld").write_text(script)


if __name__ == "__main__":
    main()
