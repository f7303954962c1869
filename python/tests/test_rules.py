import pytest

RULES = """
[[rule]]
test = "*::test_case[skipped]"
skip = "ticket 1"

[[rule]]
test = ["*[broken]", "*[mended]"]
xfail = "ticket 2"
"""

CASES = """
    @pytest.mark.parametrize("kind", ["fine", "skipped", "broken", "mended", "x" * 5000])
    def test_case(kind):
        assert kind != "broken"
"""


@pytest.mark.parametrize(
    "arguments",
    [
        ["--rankshim"],
        ["--rankshim-rules", "rules.toml", "-n", "2"],
        ["-o", "rankshim_rules=rules.toml", "--rankshim-isolate"],
    ],
)
def test_skip_and_xfail_become_pytests_own(project, arguments):
    project.write("rules.toml", RULES)
    project.tests(CASES)
    if arguments == ["--rankshim"]:
        project.set(RANKSHIM_RULES="rules.toml")
    result = project.run(*arguments)
    result.assert_outcomes(passed=2, skipped=1, xfailed=1, failed=1)
    result.stdout.fnmatch_lines(["SKIPPED*ticket 1", "XFAIL*ticket 2"])


def test_installing_changes_nothing_and_imports_little(project):
    project.write("rules.toml", RULES)
    project.set(RANKSHIM_RULES="rules.toml")
    project.tests(
        CASES
        + """
    def test_imports():
        ours = {name for name in sys.modules if name.startswith("rankshim.")}
        assert ours == {"rankshim.plugin", "rankshim.roles"}
    """
    )
    project.run().assert_outcomes(passed=5, failed=1)
    assert not (project.path / "rankshim-logs").exists()


def test_a_suites_own_mark_of_the_same_name_is_left_alone(project):
    project.tests("@pytest.mark.gpus\n@pytest.mark.ranks('all')\ndef test_it(): pass")
    project.run("-o", "markers=ranks: ours").assert_outcomes(passed=1)


def test_bad_rules_stop_the_run(project):
    project.write("rules.toml", "[[rule]]\nskp = 'x'")
    project.tests("def test_it(): pass")
    result = project.run("--rankshim-rules=rules.toml")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "rules.toml:2: unknown key `skp`" in result.stderr.str()


def test_the_other_actions_reach_tests_on_ranks(project):
    project.write(
        "rules.toml",
        """
        [[rule]]
        test = "*_env"
        set_env = { NOTE = "set" }
        [[rule]]
        test = "*_prints*"
        fail_on_output = "^bad"
        skip_on_output = "no device"
        [[rule]]
        test = "*_flaky"
        retries = 1
        [[rule]]
        ranks = ">2"
        skip = "too wide"
        """,
    )
    project.tests("""
        pytestmark = pytest.mark.ranks(2)

        def test_env(): assert os.environ["NOTE"] == "set"
        def test_unset(): assert "NOTE" not in os.environ

        @pytest.mark.parametrize("line", ["fine", "bad", "no device"])
        def test_prints(line): print(line)

        def test_flaky():
            is_first = not os.path.exists("notes")
            world().barrier()
            note("tried")
            assert not is_first

        @pytest.mark.ranks(3)
        def test_wide(): pass
    """)
    result = project.run("--rankshim-rules=rules.toml")
    result.assert_outcomes(passed=4, failed=1, skipped=2)
    assert "matched fail_on_output: bad" in result.stdout.str()
    assert "too wide" in project.pytester.run("rankshim", "--report", "rankshim-logs").stdout.str()


def test_an_xfail_rule_excuses_neither_a_pass_nor_an_error_of_a_command(project):
    project.write("rules.toml", "[[rule]]\nxfail = 'known'")
    project.tests("""
        @pytest.mark.parametrize("program", ["false", "true", "absent"])
        def test_it(rankshim, program): rankshim.run([program])
    """)
    project.run("--rankshim-rules=rules.toml").assert_outcomes(xfailed=1, failed=2)
