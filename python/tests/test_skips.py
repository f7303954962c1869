"""Skips, expected failures and collection, which hold as the ranks see them."""

import pytest


def test_one_ranks_skip_never_hides_what_the_others_do(project):
    project.tests("""
        import subprocess
        pytestmark = pytest.mark.ranks(2)

        @pytest.fixture
        def only_first():
            if world().rank == 1:
                pytest.skip("second")

        def test_passes_on_the_other(only_first): time.sleep(1.5)

        def test_fails_later(only_first): subprocess.run("sleep 2; false", shell=True, check=True)

        @pytest.mark.ranks(2, timeout=3)
        def test_waits(only_first): world().barrier()

        @pytest.mark.xfail(raises=ValueError)
        def test_crashes_beside_an_expected_failure():
            if world().rank == 0:
                raise ValueError
            time.sleep(2)
            os.abort()

        @pytest.mark.xfail
        def test_waits_for_an_expected_failure():
            assert world().rank == 0
            world().barrier()
    """)
    result = project.run()
    result.assert_outcomes(skipped=1, failed=3, xfailed=1)
    assert "rank 1 skipped, while rank 0 went on" in result.stdout.str()
    assert project.verdicts() == {
        "test_passes_on_the_other": "skipped",
        "test_fails_later": "failed",
        "test_waits": "timeout",
        "test_crashes_beside_an_expected_failure": "crashed",
        "test_waits_for_an_expected_failure": "xfailed",
    }


def test_conditions_hold_as_the_ranks_see_them(project):
    project.tests("""
        SIZE = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))
        pytestmark = pytest.mark.ranks(2)

        @pytest.mark.skipif(SIZE < 2, reason="alone")
        def test_runs(): assert False
        @pytest.mark.skipif("SIZE > 1", reason="not alone")
        def test_is_skipped(): assert False
        @pytest.mark.xfail(SIZE < 2, reason="alone")
        def test_is_not_excused(): assert False
        @pytest.mark.xfail(SIZE < 2, reason="alone", run=False)
        def test_crash_is_not_excused(): os.abort()
        @pytest.mark.xfail(SIZE > 1, reason="not alone")
        def test_crash_is_excused(): os.abort()
    """)
    project.run().assert_outcomes(failed=3, skipped=1, xfailed=1)
    assert project.verdicts() == {
        "test_runs": "failed",
        "test_is_skipped": "skipped",
        "test_is_not_excused": "failed",
        "test_crash_is_not_excused": "crashed",
        "test_crash_is_excused": "xfailed",
    }


def test_where_no_launch_is_possible_pytests_own_skip_stands(project):
    project.tests("""
        import shutil
        pytestmark = pytest.mark.ranks(2)

        @pytest.mark.skipif(not shutil.which("absent"), reason="no launcher")
        def test_guarded(): pass
        @pytest.mark.skipif(False, reason="never")
        def test_unguarded(): pass
    """)
    result = project.run("--rankshim-launcher=absent")
    result.assert_outcomes(skipped=1, failed=1)
    assert project.verdicts() == {"test_guarded": "skipped", "test_unguarded": "error"}


SIZED = """
        SIZE = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))
"""


def test_a_test_under_a_condition_is_run(project):
    project.tests(
        SIZED
        + """
        if SIZE > 1:
            @pytest.mark.ranks(2)
            def test_fails(): assert False

            class TestGroup:
                @pytest.mark.ranks(3, timeout=60)
                def test_passes(self): assert world().size == 3
        if SIZE > 9:
            @pytest.mark.ranks(2)
            def test_is_nowhere(): assert False
    """
    )
    project.run().assert_outcomes(failed=1, passed=1, skipped=1)


def test_a_file_that_skips_itself_is_run(project):
    project.tests(
        SIZED
        + """
        if SIZE < 2:
            pytest.skip("alone", allow_module_level=True)
        pytestmark = pytest.mark.ranks(2)
        def test_fails(): assert False
    """
    )
    project.run().assert_outcomes(failed=1)
    result = project.run("--rankshim-launcher=absent")
    result.assert_outcomes(skipped=1)
    assert "alone" in result.stdout.str()


@pytest.mark.parametrize(
    ("source", "dropped"),
    [
        ("@on_two\n@each('n', range(SIZE))\ndef test_a(n): pass", "test_a[1]"),
        ("@on_two\n@each('n', range(1, SIZE))\ndef test_a(n): pass", "test_a[1]"),
        ("if SIZE > 1:\n  @on_two\n  @each('n', [7])\n  def test_a(n): pass", "test_a[7]"),
        ("@on_two\ndef it(): pass\nfor n in range(SIZE): globals()[f'test_{n}'] = it", "test_1"),
    ],
)
def test_a_test_that_only_the_ranks_can_name_is_an_error(project, source, dropped):
    marks = "on_two, each = pytest.mark.ranks(2), pytest.mark.parametrize"
    project.tests(f"{SIZED.strip()}\n{marks}\n{source}")
    result = project.run()
    result.assert_outcomes(failed=1)
    assert f"pytest's own process does not: {dropped}." in result.stdout.str()
    assert list(project.verdicts().values()) == ["error"]
