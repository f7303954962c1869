"""Holds rankshim against the scripts that it replaces, which are not part of this project.

    python3 tests/compare_with_originals.py RANKSHIM WRAPPER TESTS_TSV GIN_SCRIPT GIN_MATRIX

WRAPPER is rocSHMEM's test_wrapper.sh, TESTS_TSV has a header and a test's name first on each
line, and the last two are RCCL's run-gin-ci.sh and gin-tests.json. Exits 1 on a difference.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

# RCCL's script calls a parser that is not beside it; this one prints the same rows.
GIN_PARSER = """
import json, sys
matrix = json.load(open(sys.argv[1]))
flags = lambda items: " ".join("-x " + item for item in items)
print("mca", matrix["mca"], sep="\\t")
print("debug_env", flags(matrix["debug_env"]), sep="\\t")
for t in matrix["tests"]:
    print("test", t["name"], t["kind"], t["bin"], flags(t["env"]), t["args"], sep="\\t")
"""


def script(path, body):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{body}\n")
    Path(path).chmod(0o755)


def run(*argv, **env):
    env = {"PATH": "/usr/bin:/bin", "RANKSHIM_SYSROOT": "root", "HOME": os.getcwd(), **env}
    return subprocess.run(argv, env=env, capture_output=True, text=True, check=False)


def skips_differ(rankshim, wrapper, names):
    """Both run each test on eight GPUs, and learn the backend from a stand-in probe."""
    for node in ["ctl", *range(8)]:
        script(f"root/dev/nvidia{node}", "")
    unexpected = 0
    for backend in ["ro", "gda", "ipc", "multi"]:
        on = {name: "ON" if backend in (name, "multi") else "OFF" for name in ["ro", "gda", "ipc"]}
        rows = [f"echo '# USE_{name.upper()} : {state} #'" for name, state in on.items()]
        script(f"{backend}/rocshmem_info", "\n".join(rows))
        script(f"{backend}/rocshmem_tests", "")
        tally = Counter()
        for name in names:
            outcomes = []
            for prefix in [["bash", wrapper], [rankshim]]:
                done = run(*prefix, name, f"{backend}/rocshmem_tests")
                outcomes.append(
                    (done.returncode, re.findall("Skip: .*", done.stdout + done.stderr))
                )
            theirs, ours = outcomes
            if theirs == ours:
                tally["skipped alike" if ours[0] else "run alike"] += 1
            elif backend == "ro" and "AIROCSHMEM-409" in str(ours):
                tally[f"skipped as {name.split('_n')[0]}"] += 1
            else:
                unexpected += 1
                print(f"{name} on {backend}: {theirs} but {ours}")
        print(backend, dict(tally))
    return unexpected


def matrix_differs(rankshim, gin_script, matrix):
    """Both run the matrix with an mpirun that records its words and search paths."""
    Path("a/b/c/d/lib").mkdir(parents=True)
    Path("a/b/c/d/lib/parse_gin_config.py").write_text(GIN_PARSER)
    shutil.copy(gin_script, "a/b/c/d/run.sh")
    script(
        "mpi/bin/mpirun", 'printf "<%s>" "$@" "$PATH" "$LD_LIBRARY_PATH" >> calls; echo >> calls'
    )
    for test in json.loads(Path(matrix).read_text())["tests"]:
        for folder in ["shmem/bin", "tests"]:
            script(f"{folder}/{test['bin']}", "")
    env = {
        "CONFIG": matrix,
        "LD_LIBRARY_PATH": "own",
        "MPI_HOME": "mpi",
        "RCCL_INSTALL_PREFIX": "rccl",
        "RCCL_TESTS_BIN_DIR": "tests",
        "ROCM_PATH": "rocm",
        "ROCSHMEM_INSTALL_DIR": "shmem",
    }
    differences = 0
    for debug in ["", "1"]:
        calls = []
        for argv in [["bash", "a/b/c/d/run.sh"], [rankshim, "--matrix", matrix]]:
            Path("calls").write_text("")
            run(*argv, RCCL_CI_DEBUG=debug, **env).check_returncode()
            calls.append(Path("calls").read_text().splitlines())
        is_alike = bool(calls[0]) and calls[0] == calls[1]
        differences += not is_alike
        print(f"RCCL_CI_DEBUG={debug}: {len(calls[0])} commands", "alike" if is_alike else calls)
    return differences


def main():
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    rankshim, wrapper, tests, gin_script, matrix = map(os.path.abspath, sys.argv[1:])
    names = [line.split("\t")[0] for line in Path(tests).read_text().splitlines()[1:]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        differences = skips_differ(rankshim, wrapper, names)
        differences += matrix_differs(rankshim, gin_script, matrix)
    sys.exit(differences > 0)


if __name__ == "__main__":
    main()
