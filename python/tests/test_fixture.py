def test_run_gives_text_and_turns_verdicts_into_outcomes(project):
    project.add_gpus(2)
    project.write(
        "rules.toml",
        "[[rule]]\nexecutable = 'ls'\nskip = 'by (rule)'\n"
        "[[rule]]\nexecutable = 'false'\nxfail = 'known'",
    )
    project.set(RANKSHIM_RULES="rules.toml")
    project.tests("""
        def test_passes(rankshim, tmp_path, monkeypatch):
            monkeypatch.chdir(tmp_path)
            script = "echo $A $CUDA_VISIBLE_DEVICES; printf '\\\\377' >&2"
            done = rankshim.run(["sh", "-c", script], env={"A": "b"}, gpus=1)
            assert (done.returncode, done.stdout, done.stderr) == (0, "b 0\\n", "\\ufffd")

        def test_unchecked(rankshim):
            assert rankshim.run(["sleep", "1000"], timeout=0.1, check=False).returncode == 124

        def test_rule(rankshim): rankshim.run(["ls"], check=False)
        def test_known(rankshim): rankshim.run(["false"])
        def test_unfit(rankshim): rankshim.run(["true"], gpus=3)
        def test_fails(rankshim): rankshim.run(["sh", "-c", "seq 1000; exit 125"])
    """)
    result = project.run()
    result.assert_outcomes(passed=2, skipped=2, xfailed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "E * 1000",
            "E * Test failed - see log: */rankshim-logs/test_it.py::test_fails.log",
            "SKIPPED * test_it.py:*: by (rule)",
            "SKIPPED *: needs 3 GPUs, only 2 available",
        ]
    )
