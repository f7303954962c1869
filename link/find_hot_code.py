#!/usr/bin/env python3
"""Rewrites hot.ld with the code that an ordinary run and a watcher reach. For x86-64 Linux.

It links a binary with a map, puts a breakpoint on every function, and notes which are hit.
"""

import bisect
import ctypes
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRACEME, CONT, PEEKUSER, POKEUSER, DETACH, SETOPTIONS = 0, 7, 3, 6, 17, 0x4200
FOLLOW_FORKS_AND_EXECS, EVENT_EXEC, RIP, ALL_CHILDREN = 0x1E, 4, 16 * 8, 0x40000000
HEAD = """/* Written by find_hot_code.py. Start-up is mostly page faults, so the code that every run
 * reaches lies together. A stale line costs only speed. */
SECTIONS {
  .text.hot : {
"""

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def poke(pid: int, changes: dict[int, bytes]) -> None:
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for address, byte in changes.items():
            os.pwrite(memory.fileno(), byte, address)


def functions_hit(command: list[str], starts: list[int]) -> set[int]:
    if (first := os.fork()) == 0:
        ptrace(TRACEME, 0, 0, 0)
        os.execv(command[0], command)
    os.waitpid(first, 0)
    ptrace(SETOPTIONS, first, 0, FOLLOW_FORKS_AND_EXECS)
    with open(f"/proc/{first}/mem", "rb", buffering=0) as memory:
        original = {start: os.pread(memory.fileno(), 1, start) for start in starts}
    poke(first, dict.fromkeys(starts, b"\xcc"))
    ptrace(CONT, first, 0, 0)
    hit: set[int] = set()
    while True:
        pid, status = os.waitpid(-1, ALL_CHILDREN)
        if not os.WIFSTOPPED(status):
            if pid == first:
                return hit
            continue
        stop, event = os.WSTOPSIG(status), status >> 16
        if stop == signal.SIGTRAP and not event:
            hit.add(address := ptrace(PEEKUSER, pid, RIP, 0) - 1)
            poke(pid, {address: original[address]})
            ptrace(POKEUSER, pid, RIP, address)
        passed_on = 0 if stop in (signal.SIGTRAP, signal.SIGSTOP) else stop
        ptrace(DETACH if event == EVENT_EXEC else CONT, pid, 0, passed_on)


def pattern(file: str, section: str) -> str:
    """For the linker script. Hashes change with every build."""
    if member := re.search(r"/(lib\w+\.a)\((.*)\)", file):
        return f"*{member[1]}:{member[2]}({section})"
    name = re.sub(r"17h[0-9a-f]{16}E.*|Cs[0-9A-Za-z]+_|(?<=[a-zA-Z_])B[0-9a-zA-Z]*_", "*", section)
    return f"*({re.sub(r'[^A-Za-z0-9_.*]', '?', name)})"


def lay_out_suite() -> None:
    """A rocSHMEM suite on eight stand-in GPUs, in the working folder."""
    machines = json.loads((ROOT / "tests/data/machines.json").read_text())["machines"]
    machine = next(one for one in machines if one["id"] == "amd-mi300x-8")
    for folder in machine["dirs"]:
        Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in machine["files"].items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("rocshmem_info").write_text("#!/bin/sh\necho '# USE_RO : ON #'\n")
    Path("rocshmem_info").chmod(0o755)
    Path("test").symlink_to("/bin/echo")
    os.environ.update(RANKSHIM_SYSROOT=".", RANKSHIM_CACHE_DIR="cache", RANKSHIM_LOCK_DIR=".")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-Cstrip=none", f"-Clink-arg=-Wl,-Map={folder}/map"]
        build = ["cargo", "rustc", "--release", "--bin=rankshim", "--", *flags]
        subprocess.run(build, cwd=ROOT, check=True)
        binary = str(next(ROOT.glob("target/*/release/rankshim")))
        symbols = subprocess.check_output(["nm", binary], text=True)
        starts = {int(at, 16) for at in re.findall(r"^(\w+) [tTWi] ", symbols, re.MULTILINE)}
        os.chdir(folder)
        rows = re.findall(r"^ *(\w+) .* (\S+):\((\.text\S*)\)$", Path("map").read_text(), re.M)
        addresses = [int(row[0], 16) for row in rows]
        lay_out_suite()
        tests = [[name, "./test"] for name in ("plain", "put_n2_w1_z1", "get_n2_w1_z1")]
        patterns: dict[str, None] = {}
        for words in [["--watch-rank", ".", "path=", "true"], *tests]:
            subprocess.run([binary, *words], check=False)
            for address in sorted(functions_hit([binary, *words], list(starts))):
                _, file, section = rows[bisect.bisect(addresses, address) - 1]
                patterns[pattern(file, section)] = None
    lines = "".join(f"    {line}\n" for line in patterns if line != "*(.text)")
    (ROOT / "link/hot.ld").write_text(f"{HEAD}{lines}  }}\n}} INSERT BEFORE .text;\n")


if __name__ == "__main__":
    main()
