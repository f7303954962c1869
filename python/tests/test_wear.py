"""Warm ranks that a test has left unfit for the next."""

import pytest


def run(project, source):
    project.tests(source)
    return project.run("--rankshim-ranks", "2")


def launches(project):
    """For each call of `started`, the number of its launch."""
    pids = project.notes()
    return [list(dict.fromkeys(pids)).index(pid) for pid in pids]


STARTED = """
        @pytest.fixture(autouse=True)
        def started():
            if world().rank == 0: note(os.getpid())
"""


@pytest.mark.parametrize(
    ("deed", "warning"),
    [
        (
            "if world().rank: time.sleep(0.2); world().send('late', 0, tag=7)",
            "a message from rank 1 to rank 0, with tag 7, was left on COMM_WORLD",
        ),
        ("sys.modules['mpi4py.MPI'].Finalize()", "rank ? finalised MPI"),
        (
            "if world().rank: sys.kept = b'x' * (600 << 20)",
            "the memory of rank 1 has grown by * MiB",
        ),
    ],
)
def test_they_are_replaced_with_a_warning_on_the_test_that_did_it(mpi_project, deed, warning):
    source = f"""
        def test_sends_and_receives(): world().sendrecv(1, 1 - world().rank)
        def test_did_it():
            {deed}
        def test_next(): assert not world().iprobe()
    """
    result = run(mpi_project, STARTED + source)
    result.assert_outcomes(passed=3, warnings=1)
    result.stdout.fnmatch_lines(["test_it.py::test_did_it", f"*{warning}, so the next test gets*"])
    assert launches(mpi_project) == [0, 0, 1]


def test_memory_that_the_suite_needs_costs_one_launch_at_most(project):
    source = """
        import functools
        @pytest.fixture(scope="class")
        def table(): return b"x" * (600 << 20) if world().rank else None
        @functools.cache
        def runtime(): return b"x" * (1500 << 20) if world().rank else None

        class TestWithFixture:
            def test_one(self, table): pass
            def test_two(self, table): pass
        @pytest.mark.parametrize("n", range(3))
        def test_with_runtime(n): runtime()
    """
    run(project, STARTED + source).assert_outcomes(passed=5, warnings=1)
    assert launches(project) == [0, 0, 0, 1, 1]


def test_an_expected_failure_keeps_the_ranks_only_if_all_raised_alike(project):
    source = """
        def boom(): raise ValueError
        @pytest.mark.xfail
        def test_alike(): boom()
        @pytest.mark.xfail
        def test_apart():
            if world().rank: boom()
            boom()
        def test_last(): pass
    """
    run(project, STARTED + source).assert_outcomes(xfailed=2, passed=1)
    assert launches(project) == [0, 0, 1]


def test_a_failure_on_used_ranks_says_how_to_rerun_it_fresh(project):
    source = """
        def test_spoils(): sys.spoilt = True
        @pytest.mark.parametrize("word", ["a b"])
        def test_suffers(word): assert not hasattr(sys, "spoilt")
        def test_fails_anyway(): assert False
    """
    result = run(project, source)
    result.assert_outcomes(passed=1, failed=2)
    node = "test_it.py::test_suffers[a b]"
    assert result.stdout.str().count("run again with") == 1
    assert f"run again with: --rankshim-fresh '{node}'" in result.stdout.str()
    project.run("--rankshim-ranks", "2", "--rankshim-fresh", node).assert_outcomes(passed=1)
