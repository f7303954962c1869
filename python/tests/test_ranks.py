import pytest
from junitparser import JUnitXml

EVERY_OUTCOME = """
    pytestmark = pytest.mark.ranks(2)

    @pytest.fixture
    def broken():
        raise OSError("no device")

    def test_passes(record_property):
        record_property("size", world().size)
        assert world().allreduce(1) == 2

    def test_fails_on_one():
        print("said by", world().rank)
        world().barrier()
        assert world().rank != 1
        world().barrier()

    def test_skips():
        pytest.skip("not today")

    @pytest.mark.xfail(strict=True, raises=AssertionError)
    def test_xfails_on_one():
        assert world().rank == 0

    @pytest.mark.xfail(strict=True)
    def test_xpasses():
        pass

    def test_errs(broken):
        pass

    def test_crashes():
        if world().rank == 1:
            print("last words")
            os.kill(os.getpid(), signal.SIGSEGV)
        world().barrier()

    @pytest.mark.ranks(3, timeout=3)
    def test_deadlocks():
        if world().rank == 2:
            time.sleep(1000)
        world().barrier()

    def test_starts_clean():
        assert world().allreduce(1) == 2
"""


@pytest.mark.parametrize("arguments", [["-q"], ["-n", "2"]], ids=["quiet", "xdist"])
def test_every_outcome_is_reported_once(mpi_project, arguments):
    mpi_project.tests(EVERY_OUTCOME)
    result = mpi_project.run("--junitxml=junit.xml", *arguments)
    result.assert_outcomes(passed=2, failed=4, skipped=1, xfailed=1, errors=1)
    (suite,) = JUnitXml.fromfile(str(mpi_project.path / "junit.xml"))
    cases = {case.name: case.result for case in suite}
    assert suite.tests == len(cases) == 9
    assert cases["test_passes"] == []
    assert cases["test_skips"][0].message == "not today"
    assert cases["test_fails_on_one"][0].message.startswith("rank 1: assert 1 != 1")
    assert "rank 1 died" in cases["test_crashes"][0].message
    assert "rank 2  pid" in cases["test_deadlocks"][0].text
    # py-spy is beside the binary, so the hang report has Python's frames.
    assert "rank 2: test_deadlocks (test_it.py:" in cases["test_deadlocks"][0].text
    output = result.stdout.str()
    for text in ["[rank 1]\nsaid by 1", "last words", "timed out after 3s", "in test_deadlocks"]:
        assert text in output
    assert '<property name="size" value="2"' in (mpi_project.path / "junit.xml").read_text()

    log = mpi_project.path / "rankshim-logs/test_it.py::test_fails_on_one.log"
    assert "said by 0" in log.read_text()
    report = mpi_project.pytester.run("rankshim", "--report", "rankshim-logs")
    counts = "2 passed, 1 skipped, 1 xfailed, 2 failed, 1 crashed, 1 timeout, 1 xpassed"
    assert report.outlines[0] == f"9 tests: {counts}"


def test_ranks_stay_warm_until_a_failure_or_a_change(project):
    project.tests("""
        pytestmark = pytest.mark.ranks(2)

        @pytest.fixture(autouse=True)
        def launch():
            if world().rank == 0:
                note(os.getpid())

        def test_first(): pass
        @pytest.mark.ranks(1)
        def test_other_size(): pass
        def test_again(): pytest.skip()
        @pytest.mark.ranks(2, fresh=True)
        def test_fresh(): pass
        def test_fails(): assert False
        def test_after(): pass
    """)

    def launches(*arguments):
        project.write("notes")
        project.run(*arguments).assert_outcomes(passed=4, skipped=1, failed=1)
        pids = project.notes()
        return [pids.index(pid) for pid in pids]

    assert launches() == [0, 1, 0, 3, 0, 5]
    assert launches("--rankshim-fresh") == [0, 1, 2, 3, 4, 5]


def test_idle_ranks_burn_no_cpu_and_the_parent_has_no_mpi(mpi_project):
    mpi_project.tests("""
        from mpi4py import MPI

        @pytest.mark.ranks(2)
        def test_warm_up():
            MPI.COMM_WORLD.barrier()
            note(os.getpid())

        def ticks():
            stats = [open(f"/proc/{pid.strip()}/stat").read().split() for pid in open("notes")]
            return sum(int(stat[13]) + int(stat[14]) for stat in stats)

        def test_in_parent():
            before = ticks()
            time.sleep(1)
            assert ticks() - before < 10
            assert "libmpi" not in open("/proc/self/maps").read()
    """)
    mpi_project.run().assert_outcomes(passed=2)


def test_a_file_that_does_use_mpi_outside_its_ranks_still_can(mpi_project):
    mpi_project.set(OMPI_MCA_ess_singleton_isolated=1)
    mpi_project.tests("""
        from mpi4py import MPI
        SIZE = MPI.COMM_WORLD.size

        def test_in_parent(): assert SIZE == MPI.COMM_WORLD.allreduce(1) == 1
        @pytest.mark.ranks(2)
        def test_on_ranks(): assert SIZE == MPI.COMM_WORLD.allreduce(1) == 2
    """)
    mpi_project.run().assert_outcomes(passed=2)


def test_fixtures_live_on_the_ranks_for_their_scope(project):
    project.write("suite/__init__.py")
    project.write(
        "suite/conftest.py",
        "import pytest\n"
        "def logged(name):\n"
        "    open('notes', 'a').write(f'+{name}\\n')\n"
        "    yield\n"
        "    open('notes', 'a').write(f'-{name}\\n')\n"
        "@pytest.fixture(scope='session')\ndef whole(): yield from logged('session')\n"
        "@pytest.fixture(scope='module')\ndef part(whole): yield from logged('module')\n",
    )
    for name in "ab":
        project.write(
            f"suite/test_{name}.py",
            "import pytest\n@pytest.mark.ranks(1)\n@pytest.mark.parametrize('n', [1, 2])\n"
            "def test_it(part, n, tmp_path, capfd):\n"
            "    print(n); assert capfd.readouterr().out == f'{n}\\n'\n"
            "def test_plain(): pass\n",
        )
    project.run().assert_outcomes(passed=6)
    assert project.notes() == ["+session", "+module", "-module", "+module", "-module", "-session"]


def test_a_session_fixture_that_fails_at_the_end_is_an_error(project):
    project.tests("""
        @pytest.fixture(scope="session")
        def leaky():
            yield
            raise OSError("leaked a window")

        @pytest.mark.ranks(2)
        def test_on_ranks(leaky): pass
        def test_last(): pass
    """)
    result = project.run()
    result.assert_outcomes(passed=2, errors=1)
    assert "leaked a window" in result.stdout.str()


def test_selection_works_as_for_any_test(project):
    project.tests("""
        from mpi4py import MPI

        @pytest.mark.ranks([1, 2, 3])
        def test_size():
            print(f"size {MPI.COMM_WORLD.size}")
            assert MPI.COMM_WORLD.size != 2
    """)
    project.run("-x").assert_outcomes(passed=1, failed=1)
    result = project.run("--lf")
    result.assert_outcomes(failed=1)
    assert "failed on ranks 0, 1 of 2" in result.stdout.str()
    result = project.run("-k", "ranks3", "-s")
    result.assert_outcomes(passed=1, deselected=2)
    assert result.stdout.str().count("size 3") == 3
    project.run("test_it.py::test_size[ranks1]").assert_outcomes(passed=1)


def test_ranks_agree_on_parameters_and_pass_on_warnings_and_exits(project):
    project.tests("""
        import warnings
        pytestmark = pytest.mark.ranks(2)

        @pytest.mark.parametrize("case", list({(letter,) for letter in "abcdef"}))
        def test_same(case): assert world().allgather(case) == [case, case]

        @pytest.mark.filterwarnings("default")
        def test_warns(): warnings.warn("old ways")
        def test_exits(): pytest.exit("enough", 7)
    """)
    result = project.run("-Werror")
    result.assert_outcomes(passed=7, warnings=1)
    assert (result.ret, "enough" in result.stdout.str()) == (7, True)


def test_the_wrong_mpis_launcher_is_no_pass(project):
    project.set(OMPI_MCA_ess_singleton_isolated=1)
    project.tests("@pytest.mark.ranks(2)\ndef test_it(): world().barrier()")
    result = project.run("--rankshim-launcher=mpiexec.mpich")
    result.assert_outcomes(failed=1)
    assert "is in an MPI world of 1" in result.stdout.str()


def test_a_launch_that_fails_is_not_excused(project):
    project.tests("""
        @pytest.mark.xfail
        @pytest.mark.ranks(2)
        def test_it(): pass
    """)
    result = project.run("--rankshim-launcher", "absent --flag")
    result.assert_outcomes(failed=1)
    assert "cannot run absent" in result.stdout.str()


@pytest.mark.parametrize("mark", ["ranks(0)", "ranks(2, timout=1)", "ranks", "gpus(-1)"])
def test_a_wrong_mark_is_named(project, mark):
    project.tests(f"@pytest.mark.{mark}\ndef test_it(): pass")
    result = project.run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "test_it.py::test_it: expected" in result.stderr.str()


def test_isolation_makes_a_crash_or_hang_cost_one_test(project):
    project.write("rules.toml", "[[rule]]\ntest = '*hangs'\ntimeout = 0.5")
    project.tests("""
        import unittest

        def test_first(): note(os.getpid())
        class TestOld(unittest.TestCase):
            def test_case(self): note(os.getpid())
        def test_crashes(): os.kill(os.getpid(), signal.SIGSEGV)
        def test_exits(): os._exit(0)
        def test_hangs(): time.sleep(1000)
        def test_last(): note(os.getpid())
    """)
    result = project.run("--rankshim-isolate", "--rankshim-rules=rules.toml")
    result.assert_outcomes(passed=3, failed=3)
    assert "killed by SIGSEGV" in result.stdout.str()
    first, second, last = project.notes()
    assert first == second != last
