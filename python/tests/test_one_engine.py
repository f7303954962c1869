"""One table of endings gives the same verdicts from the command line and from the plugin."""

import re
import sys

RULES = """
[[rule]]
skip_on_exit = 77
[[rule]]
test = "*hangs*"
timeout = 1
[[rule]]
test = "*known*"
xfail = "a ticket"
[[rule]]
test = "*retried*"
retries = 1
[[rule]]
test = "*watched*"
fail_on_output = "^bad$"
skip_on_output = "^no device$"
require_output = "^done$"
[[rule]]
test = "*ruled_out*"
skip = "a ticket"
[[rule]]
test = "*too_wide*"
need_gpus = 9
"""

# The name, what each attempt does, the verdict, and the number of attempts.
ENDINGS = [
    ("passes", ["pass"], "passed", 1),
    ("fails", ["assert False"], "failed", 1),
    ("skips", ["skip()"], "skipped", 1),
    ("crashes", ["os.abort()"], "crashed", 1),
    ("hangs", ["time.sleep(1000)"], "timeout", 1),
    ("ruled_out", ["assert False"], "skipped", 0),
    ("too_wide", ["assert False"], "skipped", 0),
    ("known_fails", ["assert False"], "xfailed", 1),
    ("known_crashes", ["os.abort()"], "xfailed", 1),
    ("known_hangs", ["time.sleep(1000)"], "xfailed", 1),
    ("known_passes", ["pass"], "xpassed", 1),
    ("known_skips", ["skip()"], "skipped", 1),
    ("known_is_not_retried", ["assert False"], "xfailed", 1),
    ("retried_passes", ["assert False", "pass"], "flaky", 2),
    ("retried_crashes_once", ["os.abort()", "pass"], "flaky", 2),
    ("retried_fails", ["assert False", "assert False"], "failed", 2),
    ("retried_skips", ["assert False", "skip()"], "failed", 2),
    ("watched_passes", ["print('done')"], "passed", 1),
    ("watched_is_cut_short", ["pass"], "failed", 1),
    ("watched_prints_bad", [r"print('done\n\x1b[31mbad\x1b[0m')"], "failed", 1),
    ("watched_prints_bad_at_exit", ["print('done'); atexit.register(print, 'bad')"], "failed", 1),
    ("watched_prints_bad_and_skips", ["print('bad'); skip()"], "failed", 1),
    ("watched_lacks_a_device", ["print('no device')"], "skipped", 1),
    ("watched_and_retried", ["print('done\\nbad')", "print('done')"], "flaky", 2),
]

ACT = f"""
import atexit, os, sys, time

def act(name, skip):
    with open(f"{{name}}.tries", "a") as tries:
        attempt = tries.tell()
        tries.write(".")
    exec({ {name: attempts for name, attempts, *_ in ENDINGS}!r}[name][attempt])

if __name__ == "__main__":
    act(sys.argv[1], lambda: sys.exit(77))
"""

EXPECTED = {name: (verdict, attempts) for name, _, verdict, attempts in ENDINGS}
IN_PYTEST = {"passed": "PASSED", "flaky": "PASSED", "skipped": "SKIPPED", "xfailed": "XFAIL"}


def judged(project):
    return {
        name.removeprefix("test_it[").removesuffix("]"): (record["verdict"], record["attempts"])
        for name, record in project.records().items()
    }


def prepare(project):
    project.write("rules.toml", RULES)
    project.write("act.py", ACT)
    project.set(RANKSHIM_RULES="rules.toml")


def test_from_the_command_line(project):
    prepare(project)
    for name in EXPECTED:
        project.pytester.run("rankshim", name, sys.executable, "act.py", name)
    assert judged(project) == EXPECTED


def test_from_the_plugin(project):
    prepare(project)
    project.tests(f"""
        from act import act

        @pytest.mark.ranks(1)
        @pytest.mark.parametrize("name", {list(EXPECTED)})
        def test_it(name): act(name, pytest.skip)
    """)
    output = project.run("-v", "--rankshim-launcher=mpiexec.mpich").stdout.str()
    assert judged(project) == EXPECTED
    shown = dict(re.findall(r"^test_it.py::test_it\[(\w+)\] (\w+)", output, re.MULTILINE))
    assert shown == {name: IN_PYTEST.get(it[0], "FAILED") for name, it in EXPECTED.items()}
