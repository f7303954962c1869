"""What a suite may count on under `mpiexec pytest`, and so under `--rankshim-ranks`."""

import shutil
import sys

import pytest

ON_TWO = ("--rankshim-ranks", "2")
# After this one the ranks are replaced, though nothing has failed.
SKIPS_ON_ONE = """
        def test_skips_on_one():
            if world().rank: pytest.skip()
"""


@pytest.mark.parametrize("arguments", [ON_TWO, []])
def test_two_tests_of_one_name_both_run(project, arguments):
    project.write(
        "conftest.py",
        "def pytest_collection_modifyitems(items):\n"
        "    for item in items: item.name = item.originalname",
    )
    project.tests("""
        @pytest.mark.ranks(2)
        @pytest.mark.parametrize("n", [0, 1])
        def test_it(n): assert n
    """)
    project.run(*arguments).assert_outcomes(failed=1, passed=1)
    project.run(*arguments, "--keep-duplicates", "test_it.py", "test_it.py")
    assert sorted(project.verdicts().values()) == ["failed", "failed", "passed", "passed"]


def test_new_ranks_have_the_whole_session(project):
    project.write("test_a.py", "import sys\nsys.registered = True")
    source = """
        def test_after(request): assert sys.registered and len(request.session.items) == 2
    """
    project.tests(SKIPS_ON_ONE + source)
    project.run(*ON_TWO).assert_outcomes(skipped=1, passed=1)


@pytest.mark.parametrize(
    "deed", ["if world().rank: pytest.xfail()", "if world().rank: world().send(1, 0)"]
)
def test_a_session_fixture_fails_even_on_ranks_that_are_in_doubt(project, deed):
    project.tests(f"""
        @pytest.fixture(scope="session")
        def checker():
            yield
            raise ValueError("a leak")
        def test_first(checker):
            {deed}
        def test_last(): pass
    """)
    result = project.run(*ON_TWO)
    assert (result.ret, project.verdicts()["test_first"]) == (1, "failed")
    assert "ValueError: a leak" in result.stdout.str()


def test_a_rank_is_the_process_that_pytest_would_have_been(project):
    project.write("conftest.py", "import gc\ngc.disable()")
    project.write("sub/signal.py", "raise SystemExit('this is no standard module')")
    project.tests("""
        import gc, json
        def test_settings():
            assert "-ra" in sys.argv and sys.flags.bytes_warning == 2 and not gc.isenabled()
        def test_mocks(monkeypatch, record_property):
            record_property("table", {(0, 1): 2})
            monkeypatch.setattr(json, "dumps", None)
            sys.stdout = object()
        def test_streams():
            print("hello")
            with pytest.raises(OSError, match="captured"): input()
    """)
    project.monkeypatch.chdir("sub")
    command = ["env", "-u", "PYTHONPATH", sys.executable, "-bb", shutil.which("pytest")]
    result = project.pytester.run(*command, *ON_TWO, "-ra", "../test_it.py")
    result.assert_outcomes(passed=3)


def test_a_conftests_say_in_the_session(project):
    project.tests("def test_fails(): assert False\ndef test_next(): pass")
    configure = "def pytest_configure(config): vars(config.option).update(maxfail=1, xmlpath='j')"
    project.write("conftest.py", configure)
    result = project.run(*ON_TWO)
    result.assert_outcomes(failed=1, warnings=1)
    assert "sets the option xmlpath" in result.stdout.str()
    assert not (project.path / "j").exists()

    project.tests("def test_it(request): request.session.shouldfail = 'no'\ndef test_next(): pass")
    project.write("conftest.py")
    result = project.run(*ON_TWO, "--with-mpi")
    assert (result.ret, result.parseoutcomes()) == (1, {"passed": 1})

    for hook in ["sessionfinish(session): session.exitstatus = 0", "sessionstart(): exit('ok', 0)"]:
        project.write("conftest.py", f"from pytest import exit\ndef pytest_{hook}")
        assert project.run(*ON_TWO, "-k", "nothing").ret == 0


def test_a_plugin_meets_only_real_tests(project):
    project.write(
        "plug.py",
        "import pytest\n@pytest.hookimpl(wrapper=True)\n"
        "def pytest_runtest_protocol(item):\n    assert item.function\n    return (yield)",
    )
    project.tests("""
        @pytest.mark.parallel(3)
        class TestFar:
            @pytest.mark.mpi(ranks=1)
            def test_closer_mark(self): assert world().size == 1
        @pytest.mark.ranks(3)
        @pytest.mark.mpi(min_size=3)
        def test_own_mark(): pass
    """)
    project.run(*ON_TWO, "-p", "plug").assert_outcomes(passed=2)


def test_a_fork_hides_nothing(project):
    project.tests("""
        class Loud:
            def __del__(self): raise ValueError("in a destructor")
        @pytest.mark.filterwarnings("error")
        def test_leaves_a_cycle():
            loud = Loud()
            loud.itself = loud
        @pytest.mark.parametrize("code", [0, 1, 117])
        def test_exits(code): os._exit(code)
    """)
    project.run(*ON_TWO, "--rankshim-launcher=fork")
    assert list(project.verdicts().values()) == ["crashed"] * 3 + ["failed"]


@pytest.mark.parametrize("launcher", ["mpiexec.mpich", "fork"])
def test_a_conftest_hears_of_failures_on_any_rank_and_launch(project, launcher):
    project.write(
        "conftest.py",
        "def pytest_sessionfinish(session, exitstatus):\n"
        "    print(int(exitstatus), session.testsfailed, file=open('notes', 'a'))\n"
        "def pytest_terminal_summary(terminalreporter): terminalreporter.stats['passed']",
    )
    project.tests("""
        def test_fails(): assert (os.environ.get("PMI_RANK") or os.environ["RANK"]) == "0"
        def test_passes(): pass
        @pytest.mark.parallel(1)
        def test_alone(): pass
    """)
    for selection, passed in [("test_", 2), ("fails", 0)]:
        project.write("notes")
        result = project.run(*ON_TWO, f"--rankshim-launcher={launcher}", "-k", selection)
        result.assert_outcomes(failed=1, passed=passed)
        assert set(project.notes()) == {"1 1"}


def test_ids_may_hold_the_rank_or_an_address(project):
    project.write(
        "conftest.py",
        "import os, pytest\n"
        "plain, rank = pytest.Item.nodeid.fget, os.environ['OMPI_COMM_WORLD_RANK']\n"
        "pytest.Function.nodeid = property(lambda item: plain(item) + rank)",
    )
    project.tests("""
        def test_fails(): assert False
        @pytest.mark.parametrize("number", [lambda: 1, lambda: 0], ids=str)
        def test_it(number): assert number()
    """)
    project.run(*ON_TWO).assert_outcomes(failed=2, passed=1)


def test_a_hook_is_given_the_real_next_test(project):
    project.write(
        "conftest.py",
        "def pytest_runtest_teardown(nextitem):\n"
        "    print(nextitem and nextitem.function.__name__, file=open('notes', 'a'))",
    )
    project.write("test_a.py", "def test_first(): pass\ndef test_second(): pass")
    project.tests("def test_third(): pass")
    project.run("--rankshim-ranks=1").assert_outcomes(passed=3)
    assert project.notes() == ["test_second", "test_third", "None"]


def test_the_launcher_of_pytest_isolate_mpi_is_used(project):
    keys = "mpi_executable = mpiexec.mpich\nmpi_command_line_args = -genv GIVEN 'a b'"
    project.pytester.makeini(f"[pytest]\n{keys}")
    project.tests("def test_it(): assert os.environ['GIVEN'] == 'a b' and 'PMI_RANK' in os.environ")
    project.run(*ON_TWO).assert_outcomes(passed=1, warnings=0)


def test_a_failure_that_a_rerun_forgives_does_not_hide_a_conftests(project):
    project.write(
        "conftest.py",
        "import os\ndef pytest_sessionfinish(session):\n"
        "    if os.environ.get('LEAKED'): session.exitstatus = 1",
    )
    project.tests("""
        def test_leaks(): os.environ["LEAKED"] = "1"
        def test_heals(request): assert request.node.execution_count == 2
    """)
    assert project.run(*ON_TWO, "--reruns=1").ret == 1


def test_a_marked_test_that_is_named_alone_is_not_taken_for_its_like(project):
    project.tests("""
        @pytest.mark.ranks(2)
        @pytest.mark.parametrize("text", ["fault at 0x10", "fault at 0x20"])
        def test_it(text): assert "1" in text
    """)
    project.run("test_it.py::test_it[fault at 0x20]").assert_outcomes(failed=1)
