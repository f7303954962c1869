import pytest


def test_a_need_skips_or_leases(project):
    project.add_gpus(4)
    project.set(RANKSHIM_PER_GPU=1)
    project.tests("""
        @pytest.mark.gpus(5)
        def test_unfit(): pass

        @pytest.mark.gpus(3)
        @pytest.mark.ranks(2)
        @pytest.mark.parametrize("n", [1, 2])
        def test_three(n):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1,2"
            note(os.getpid())

        @pytest.mark.gpus(4)
        def test_needs_the_idle_ranks_gpus(rankshim):
            assert rankshim.run(["printenv", "CUDA_VISIBLE_DEVICES"]).stdout == "0,1,2,3\\n"
    """)
    result = project.run()
    result.assert_outcomes(passed=3, skipped=1)
    assert "needs 5 GPUs, only 4 available" in result.stdout.str()
    assert len(set(project.notes())) == 2
    project.run("-n", "2").assert_outcomes(passed=3, skipped=1)


@pytest.mark.parametrize(
    ("mode", "masks", "skipped"), [("spread", {"3,1", "1,3"}, 0), ("pin", {"3", "1"}, 1)]
)
def test_each_worker_has_its_gpu_before_conftest_is_imported(project, mode, masks, skipped):
    project.add_gpus(4)
    project.set(CUDA_VISIBLE_DEVICES="3,1")
    project.pytester.makeconftest("""
        import os
        if "PYTEST_XDIST_WORKER" in os.environ:
            open("notes", "a").write(os.environ["CUDA_VISIBLE_DEVICES"] + "\\n")
    """)
    project.tests("@pytest.mark.gpus(2)\ndef test_wide(): pass")
    result = project.run("-n", "3", f"--rankshim-workers={mode}")
    result.assert_outcomes(passed=1 - skipped, skipped=skipped)
    assert set(project.notes()) == masks
    assert ("pin gives each worker one GPU" in result.stdout.str()) == bool(skipped)


def test_auto_asks_the_binary(project):
    project.write("root/proc/meminfo", "MemTotal: 6291456 kB\n")
    project.tests("def test_it(): pass")
    project.run("-n", "auto", "--rankshim-workers=spread").stdout.fnmatch_lines(["1 worker *"])


def test_a_variable_that_a_test_sets_counts_for_the_plans_after_it(project):
    project.add_gpus(1)
    project.tests("""
        @pytest.mark.ranks(2, timeout=100)
        def test_before_n2_w1(): pass
        def test_sets(): os.environ["ROCSHMEM_HEAP_SIZE"] = "1"
        @pytest.mark.ranks(2)
        def test_after_n2_w1(): pass
    """)
    project.run().assert_outcomes(passed=2, skipped=1)
