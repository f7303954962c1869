"""The usual plugins, each real, beside tests on ranks."""

import re

import pytest


@pytest.fixture(params=["marks", "suite", "fork"])
def on_ranks(project, request):
    """Runs the tests on two ranks, in each of the ways that there are."""

    def run(source, *arguments):
        mark = "pytestmark = pytest.mark.ranks(2)" if request.param == "marks" else ""
        rank = 'int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("RANK", 0))'
        project.tests(f"\n        {mark}\n        RANK = {rank}\n{source}")
        ours = {
            "marks": [],
            "suite": ["--rankshim-ranks=2"],
            "fork": ["--rankshim-ranks=2", "--rankshim-launcher=fork"],
        }
        return project.run(*ours[request.param], *arguments)

    return run


def test_coverage_has_every_ranks_lines_even_of_a_launch_that_was_killed(project, on_ranks):
    project.write("lib.py", "def f(rank):\n    if rank:\n        return 1\n    return 0\n")
    source = """
        import lib
        def test_covers(): lib.f(RANK)
        def test_dies(): os.kill(os.getpid(), signal.SIGKILL)
    """
    for workers in ("0", "2"):
        result = on_ranks(source, "--cov=lib", "--cov-fail-under=100", "-n", workers)
        result.assert_outcomes(passed=1, failed=1)
        result.stdout.fnmatch_lines(["lib.py * 4 * 0 * 100%"])
    assert [file.name for file in project.path.glob(".coverage*")] == [".coverage"]


def test_a_rerun_is_of_all_ranks_and_counts_once(project, on_ranks):
    source = """
        @pytest.mark.flaky(reruns=2)
        def test_heals(request):
            note("heals")
            assert not RANK or request.node.execution_count == 2
        @pytest.mark.flaky(reruns=1)
        def test_never(): note("never"); assert not RANK
        @pytest.mark.flaky(reruns=3, only_rerun="OSError")
        def test_other_error(): note("other"); raise KeyError
        @pytest.mark.flaky(reruns=3, condition=False)
        def test_ruled_out(): note("out"); assert False
    """
    assert on_ranks(source).parseoutcomes() == {"passed": 1, "failed": 3, "rerun": 2}
    counts = [project.notes().count(word) for word in ("heals", "never", "other", "out")]
    assert counts == [4, 4, 2, 2]
    assert project.verdicts()["test_heals"] == "flaky"


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 8 has no subtests")
def test_subtests_keep_their_names(project, on_ranks):
    source = """
        import unittest
        class TestKinds(unittest.TestCase):
            def test_unittest(self):
                for kind in ["a", "b", "c", "d"]:
                    with self.subTest("kinds", kind=kind): assert kind != "c" or not RANK
        def test_fixture(subtests):
            for n in range(3):
                with subtests.test(n=n): assert n != 1
    """
    shown = on_ranks(source, "-v").stdout.str()
    named = re.findall(r"(?m)^test_it.*SUB([A-Z]+)(?:\[kinds\] )?\((.*?)\)", shown)
    assert {label: outcome for outcome, label in named if outcome != "PASSED"} == {
        "kind='c'": "FAILED",
        "n=1": "FAILED",
    }
    assert sorted(label for _, label in named) == [
        *(f"kind='{kind}'" for kind in "abcd"),
        *(f"n={n}" for n in range(3)),
    ]
    assert "failed on rank 1 of 2" in shown
    assert "contains 1 failed subtest" in shown
    assert set(project.verdicts().values()) == {"failed"}


def test_a_reporter_hears_each_test_once(project, on_ranks):
    project.write(
        "editor.py",
        "def pytest_runtest_logreport(report):\n"
        "    print(report.when, report.user_properties, file=open('notes', 'a'))",
    )
    on_ranks("        def test_it(record_property): record_property('k', 1)", "-p", "editor")
    assert project.notes() == ["setup []", "call [('k', 1)]", "teardown [('k', 1)]"]


def test_all_ranks_draw_alike(project, on_ranks):
    source = """
        import random
        from hypothesis import given, settings, strategies
        def test_randomly(): note("random", random.random())
        @settings(deadline=None, max_examples=20)
        @given(strategies.integers())
        def test_hypothesis(n): note(f"rank{RANK}", n)
    """
    project.set(PYTEST_ADDOPTS="")
    on_ranks(source).assert_outcomes(passed=2)
    drawn = {word: [] for word in ("random", "rank0", "rank1")}
    for word, value in map(str.split, project.notes()):
        drawn[word].append(value)
    assert (len(drawn["random"]), len(set(drawn["random"]))) == (2, 1)
    assert drawn["rank0"] == drawn["rank1"]
    assert len(set(drawn["rank0"])) > 10


def test_without_tmpdir_and_with_pdb(on_ranks):
    source = """
        def test_it(mpi_tmp_path): assert not mpi_tmp_path.is_dir()
    """
    result = on_ranks(source, "-p", "no:tmpdir", "-p", "no:cacheprovider", "--pdb")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*--pdb and --trace cannot reach a rank", "*assert not True*"])


def test_no_snapshot_is_lost_or_taken_for_unused(project, on_ranks):
    source = """
        def test_first(snapshot): assert snapshot == 1
        def test_dies(): os.path.exists("mended") or os._exit(1)
        def test_last(snapshot): assert snapshot == 3
    """
    on_ranks(source, "--snapshot-update").assert_outcomes(passed=2, failed=1)
    project.write("mended")
    assert on_ranks(source, "--snapshot-update", "--lf").ret == 0
    result = on_ranks(source, "--rankshim-fresh")
    assert (result.ret, result.parseoutcomes()) == (0, {"passed": 3})


def test_the_log_file_has_every_ranks_lines(project, on_ranks):
    source = """
        import logging
        def test_it(): logging.warning("from rank %d.", RANK)
    """
    project.write("run.log", "from the last run.")
    on_ranks(source, "--log-file=run.log").assert_outcomes(passed=1)
    lines = re.findall("from .*", (project.path / "run.log").read_text())
    assert sorted(lines) == ["from rank 0.", "from rank 1."]
