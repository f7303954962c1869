"""Ranks with no MPI. torch and gloo are real: Debian's, under Debian's Python."""

import os
import sysconfig

GLOO = """
    note("imported")
    import torch, torch.distributed as dist

    @pytest.fixture
    def group():
        dist.init_process_group("gloo")
        yield
        dist.destroy_process_group()

    def total():
        ranks = torch.ones(1)
        dist.all_reduce(ranks)
        return ranks.item()

    @pytest.mark.parametrize("n", range(3))
    def test_sum(group, n): assert total() == 2
    def test_fails(group): assert dist.get_rank() == 0; total()
    def test_crashes(group):
        if dist.get_rank(): os.kill(os.getpid(), signal.SIGSEGV)
        total()
    def test_after(group): assert total() == 2
"""
HANGS = """
    def stay_away(): time.sleep(1000)
    def test_hangs(group):
        if dist.get_rank(): stay_away()
        total()
    def test_last(group): assert total() == 2
"""


def run_with_torch(project, launcher):
    path = filter(None, [os.environ.get("PYTHONPATH"), sysconfig.get_path("purelib")])
    project.set(PYTHONPATH=":".join(path), PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    project.set(GLOO_SOCKET_IFNAME="lo")
    project.write("rules.toml", "[[rule]]\ntest = '*hangs'\ntimeout = '10s'")
    ours = ["--rankshim-ranks=2", f"--rankshim-launcher={launcher}", "--rankshim-rules=rules.toml"]
    command = ["/usr/bin/python3", "-m", "pytest", "-p", "rankshim.plugin", *ours]
    # torch asks the name server about each address.
    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    result = project.pytester.run(*offline, *command, timeout=400)
    assert project.survivors() == {}
    return result


def test_forks_share_one_import_and_a_bad_test_costs_only_itself(project):
    project.tests(GLOO + HANGS)
    result = run_with_torch(project, "fork")
    result.assert_outcomes(passed=5, failed=3)
    reasons = {name: record["reason"] for name, record in project.records().items()}
    assert reasons["test_crashes"].startswith("rank 1 died (SIGSEGV)")
    assert reasons["test_hangs"] == "timed out after 10s"
    assert "in stay_away" in result.stdout.str()
    assert "rank 1: assert 1 == 0" in result.stdout.str()


def test_torchrun_is_a_launcher(project):
    project.tests(GLOO)
    # Under Python 3.11, the torchrun of torch 1.13 fails on its own defaults for these two.
    run_with_torch(project, "torchrun --redirects 1 --tee 1").assert_outcomes(passed=4, failed=2)
    assert project.verdicts()["test_crashes"] == "crashed"


def test_each_test_gets_new_processes_with_torchs_variables_and_a_lease(project):
    project.add_gpus(4)
    project.tests("""
        import socket
        note("imported")
        seen = []

        @pytest.fixture(scope="session")
        def made(): yield; note("torn down")

        @pytest.mark.gpus(3)
        @pytest.mark.ranks(3)
        @pytest.mark.parametrize("ending", ["pass", "fail", "exit", "pass"])
        def test_it(ending, made, tmp_path):
            env = os.environ
            assert (env["WORLD_SIZE"], env["LOCAL_WORLD_SIZE"]) == ("3", "3")
            assert (env["LOCAL_RANK"], env["CUDA_VISIBLE_DEVICES"]) == (env["RANK"], "0,1,2")
            assert seen == []
            seen.append(ending)
            if env["RANK"] == "0":
                socket.create_server((env["MASTER_ADDR"], int(env["MASTER_PORT"]))).close()
            if ending == "exit": os._exit(0)
            assert ending == "pass"
    """)
    project.run("--rankshim-launcher=fork").assert_outcomes(passed=2, failed=2)
    # pytest's own process imports the file too.
    assert (project.notes().count("imported"), project.notes().count("torn down")) == (4, 9)
    assert "died (exit code 0)" in project.records()["test_it[exit]"]["reason"]


def test_after_an_import_that_starts_cuda_nothing_is_forked(project):
    project.tests("""
        import types
        # A stand-in for torch on a machine with a GPU.
        sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: True)
        IMPORTER, seen = os.getpid(), []

        @pytest.mark.parametrize("n", range(3))
        def test_it(n):
            assert (os.getpid(), seen) == (IMPORTER, [])
            seen.append(n)
    """)
    result = project.run("--rankshim-ranks=2", "--rankshim-launcher=fork")
    result.assert_outcomes(passed=3, warnings=1)
    assert "since an import has initialised CUDA or HIP" in result.stdout.str()
