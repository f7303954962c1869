"""Whole suites under `--rankshim-ranks`, and under an outer mpiexec."""

import json
import re
import sys

import pytest

ON_TWO = ("--rankshim-ranks", "2")


def test_the_ranks_collect_and_pytest_imports_nothing_of_the_suite(mpi_project):
    project = mpi_project
    project.write(
        "conftest.py",
        """
import pytest
from mpi4py import MPI
assert MPI.COMM_WORLD.size == 2

def pytest_addoption(parser):
    parser.addoption("--word")
    parser.addini("colour", "")

def pytest_collection_modifyitems(items):
    items.reverse()
""",
    )
    project.tests('''
        def total():
            """
            >>> world().allreduce(1)
            2
            """
        @pytest.mark.parametrize("root", range(world().size))
        def test_root(root, pytestconfig):
            assert (pytestconfig.option.word, pytestconfig.getini("colour")) == ("hello", "red")
        class TestSome:
            def test_fails_on_one(self): assert world().rank == 0
            def test_crashes_on_one(self):
                if world().rank: os.kill(os.getpid(), signal.SIGSEGV)
                world().barrier()
            def test_hangs(self): world().recv()
            def test_unwanted(self): assert False
    ''')
    project.write("rules.toml", "[[rule]]\ntest = '*hangs'\ntimeout = '1s'")
    with open("tox.ini", "a") as ini:
        ini.write("\ncolour = red")
    ours = [*ON_TWO, "--rankshim-rules=rules.toml", "--strict-config", "--doctest-modules", "-v"]
    result = project.run(*ours, "--word", "hello", "-k", "not unwanted", "test_it.py")
    result.assert_outcomes(passed=3, failed=3, deselected=1)
    result.stdout.fnmatch_lines(["*::test_hangs FAILED*", "*::test_root[[]0] PASSED*"])
    assert project.verdicts() == {
        "test_it.total": "passed",
        "test_root[0]": "passed",
        "test_root[1]": "passed",
        "test_fails_on_one": "failed",
        "test_crashes_on_one": "crashed",
        "test_hangs": "timeout",
    }


def test_pytests_own_selections_and_listings_work(project):
    project.tests("""
        def test_first(): note("first")
        def test_fails(): assert False
        def test_last(): note("last")
    """)
    listing = project.run("-o", "rankshim_ranks=2", "--collect-only")
    listing.stdout.fnmatch_lines(["*<Module test_it.py>", "*<Function test_first>", "*3 tests*"])
    project.run(*ON_TWO, "-x").assert_outcomes(passed=1, failed=1)
    assert project.notes() == ["first"] * 2
    project.run(*ON_TWO, "--lf").assert_outcomes(failed=1, deselected=2)
    project.run(*ON_TWO, "-n", "2", "--junitxml=j.xml").assert_outcomes(passed=2, failed=1)
    assert (project.path / "j.xml").read_text().count("<testcase ") == 3
    assert project.run(*ON_TWO, "-k", "nothing").ret == pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.mark.parametrize(
    ("source", "arguments", "code", "shown"),
    [
        (
            "@pytest.mark.parametrize('n', [world().rank])\ndef test_n(n): pass",
            [],
            2,
            "only on rank 1: test_it.py::test_n[1]",
        ),
        ("if world().rank: import no_such_module", [], 2, "No module named 'no_such_module'"),
        ("if world().rank: os.abort()", [], 4, "rank 1 died"),
        ("@pytest.mark.parallel(0)\ndef test_n(): pass", [], 2, "not parallel(0)"),
        ("", ["--no-such-option"], 4, "unrecognized arguments: --no-such-option"),
        ("", ["gone.py"], 4, "[ranks 0-1]\nERROR: file or directory not found: gone.py"),
    ],
)
def test_a_collection_that_goes_wrong_is_red_until_it_is_mended(
    project, source, arguments, code, shown
):
    project.tests(f"def test_good(): note('ran')\n{source}")
    result = project.run(*ON_TWO, *arguments)
    assert result.ret == code
    assert shown in result.stdout.str() + result.stderr.str()
    assert project.verdicts() == {"(collection)": "error"}
    project.tests("def test_good(): pass")
    project.run(*ON_TWO).assert_outcomes(passed=1)
    assert project.verdicts() == {"test_good": "passed"}
    assert not (project.path / "notes").exists()


def test_a_conftest_that_fails_the_session_is_heard(project):
    project.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1")
    project.tests("def test_it(): pass")
    project.run(*ON_TWO).assert_outcomes(passed=1, errors=1)


FOREIGN = """
    @pytest.mark.parallel
    def test_default(): assert world().size == 3
    @pytest.mark.parallel(1)
    def test_one(): assert world().size == 1
    @pytest.mark.parallel(nprocs=[2, 3])
    @pytest.mark.parametrize("root", range(2))
    def test_list(root, request): assert f"nprocs={world().size}" in request.node.name
    @pytest.mark.mpi(min_size=2)
    def test_enough(mpi_tmp_path, mpi_tmpdir, mpi_file_name):
        assert len(set(world().allgather((mpi_tmp_path, str(mpi_tmpdir), mpi_file_name)))) == 1
        assert os.listdir(mpi_tmp_path) == []
    @pytest.mark.mpi(min_size=3)
    def test_too_few(): assert False
    @pytest.mark.mpi_skip
    def test_serial(): assert False
    @pytest.mark.mpi_xfail
    def test_broken(): assert False
    @pytest.mark.mpi(ranks=[1, 3])
    def test_isolated(mpi_ranks, comm): assert comm.size == mpi_ranks
    @pytest.mark.mpi(ranks=2, timeout=0.02, unit="m")
    def test_hangs(mpi_ranks): time.sleep(1000)
"""


def test_other_plugins_marks_are_honoured(project):
    project.tests(FOREIGN)
    result = project.run(*ON_TWO, "--strict-markers")
    result.assert_outcomes(passed=9, skipped=2, xfailed=1, failed=1)
    records = project.records()
    assert records["test_hangs[2]"]["reason"] == "timed out after 1.2s"
    assert records["test_list[nprocs=3-1]"]["ranks"] == 3
    project.run(*ON_TWO, "-m", "parallel[3]").assert_outcomes(passed=3, deselected=10)


def test_without_the_option_they_mean_nothing(project):
    project.tests("""
        @pytest.mark.parallel(2)
        @pytest.mark.mpi_skip
        def test_it(): assert "OMPI_COMM_WORLD_SIZE" not in os.environ
        def test_fixture(comm): pass
    """)
    project.run().assert_outcomes(passed=1, errors=1)


@pytest.mark.parametrize("arguments", [[], ["--rankshim-ranks", "4"]])
def test_under_an_outer_mpiexec_tests_run_in_place(mpi_project, arguments):
    project = mpi_project
    project.tests("""
        def test_unmarked(): note(os.getpid())
        @pytest.mark.ranks([2, 3])
        def test_marked(mpi_tmp_path):
            assert world().size == 2 and len(set(world().allgather(mpi_tmp_path))) == 1
            note(os.getpid())
    """)
    launcher = re.search("launcher = (.*)", (project.path / "tox.ini").read_text())[1].split()
    each = ["sh", "-c", '"$0" -m pytest -rs "$@" > out.$$', sys.executable, *arguments]
    assert project.pytester.run(*launcher, "-n", "2", *each, timeout=300, stdin=None).ret == 0
    shown = [file.read_text() for file in project.path.glob("out.*")]
    assert ["2 passed, 1 skipped" in text for text in shown] == [True, True]
    assert "needs 3 ranks, but pytest itself runs on 2" in shown[0]
    assert (len(project.notes()), len(set(project.notes()))) == (4, 2)


def test_a_launcher_of_the_sites_own_gets_its_ranks_heard(project):
    project.write("launch", '#!/bin/sh\nexec mpiexec.openmpi --oversubscribe "$@"')
    (project.path / "launch").chmod(0o755)
    project.tests("def test_it(): assert world().rank == 0")
    result = project.run(*ON_TWO, "--rankshim-launcher=./launch")
    result.assert_outcomes(failed=1)
    assert "failed on rank 1 of 2" in result.stdout.str()
    assert not list(project.path.glob("rankshim-logs/.rankshim-ranks*"))


def test_only_a_case_with_something_to_say_has_a_log(project):
    project.tests("""
        def test_first(): pass
        def test_silent(): pass
        def test_talks(): print("hello")
        def test_fails(): assert False
    """)
    project.run(*ON_TWO).assert_outcomes(passed=3, failed=1)
    logs = {name: record["log"] for name, record in project.records().items()}
    assert [name for name, log in logs.items() if log is None] == ["test_silent"]
    assert (project.path / logs["test_talks"]).read_text().count("hello") == 2
    assert json.dumps(logs).count(".log") == len(list(project.path.glob("rankshim-logs/*.log")))
