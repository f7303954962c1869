//! Real CMake, CTest and GoogleTest: the system's CMake, and the newest, from `.venv`.

use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{PROJECT, Sandbox};

fn with_each_cmake(test: impl Fn(Sandbox, bool)) {
    for is_newest in [false, true] {
        let sandbox = Sandbox::on(EIGHT_GPUS);
        for tool in ["cmake", "ctest"].into_iter().filter(|_| is_newest) {
            sandbox.script(
                &format!("bin/{tool}"),
                &format!("exec '{PROJECT}/.venv/bin/{tool}' \"$@\""),
            );
        }
        test(sandbox, is_newest);
    }
}

/// Configures and builds a project that includes the module, and returns what CMake said.
fn build(sandbox: &Sandbox, languages: &str, body: &str) -> String {
    let head =
        format!("cmake_minimum_required(VERSION 3.20)\nproject(p {languages})\nenable_testing()");
    sandbox.write("CMakeLists.txt", format!("{head}\ninclude(Rankshim.cmake)\n{body}\n"));
    sandbox
        .sh("rankshim --cmake-module > Rankshim.cmake && cmake -B build && cmake --build build")
        .exits(0)
        .err
}

#[test]
fn the_example_shows_each_outcome() {
    with_each_cmake(|sandbox, _| {
        let configure = "cmake -B build -DMPI_EXECUTABLE_SUFFIX=.openmpi";
        sandbox.sh(&format!("cp {PROJECT}/CMakeLists.example.txt CMakeLists.txt && {configure} && cmake --build build")).exits(0);
        let ran =
            sandbox.sh("ctest --test-dir build --output-on-failure").exits(8).prints("  rank 2: ");
        for (name, result, verdict) in [
            ("ring_passes", "Passed", "passed"),
            ("ring_fails", "Failed", "failed"),
            ("get_n2_w1_z1", "Skipped", "skipped"),
            ("ring_too_wide", "Skipped", "skipped"),
            ("module_passes", "Passed", "passed"),
            ("module_too_wide", "Skipped", "skipped"),
            ("module_deadlocks", "Failed", "timeout"),
        ] {
            assert!(
                ran.out
                    .lines()
                    .any(|line| line.contains(&format!(": {name} ..")) && line.contains(result)),
                "{}",
                ran.out
            );
            assert_eq!(sandbox.verdict(&format!("build/logs/{name}")), verdict);
        }
        sandbox.sh("ctest --test-dir build --show-only=json-v1 > tests.json").exits(0);
        sandbox
            .run("--explain --tests tests.json")
            .prints("skip  get_n2_w1_z1 (AIROCSHMEM-120")
            .prints("run   module_passes");
        sandbox
            .run("--report build/logs --tests tests.json")
            .exits(1)
            .prints("7 tests: 2 passed, 3 skipped, 1 failed, 1 timeout");
    });
}

#[test]
fn the_module_keeps_arguments_as_text_and_warns_of_inverting_properties() {
    with_each_cmake(|sandbox, _| {
        sandbox.write("my rules.toml", "[[rule]]\ntest = 'ruled'\nskip = 'by file'");
        let said = build(
            &sandbox,
            "NONE",
            r#"rankshim_add_test(NAME "odd name" TIMEOUT 1.5m COMMAND printf "<%s>" "" "a;b" [[${x} "q" \]] CONFIGURATIONS)
               set(RANKSHIM_OPTIONS --skip-code 77)
               rankshim_add_test(NAME ruled RULES "my rules.toml" GPUS 2 COMMAND false)
               rankshim_add_test(NAME inverted COMMAND echo ok)
               set_tests_properties(inverted PROPERTIES PASS_REGULAR_EXPRESSION ok)
               rankshim_add_test(NAME later COMMAND false)
               set_tests_properties(later PROPERTIES WILL_FAIL TRUE)"#,
        );
        assert!(
            said.contains("Test inverted has PASS_REGULAR_EXPRESSION")
                && said.contains("Test later has WILL_FAIL"),
            "{said}"
        );
        assert_eq!(said.matches("CMake Warning").count(), 2, "{said}");
        let ran = sandbox.sh("ctest --test-dir build -V").exits(0);
        ran.prints(r#"<><a;b><${x} "q" \><CONFIGURATIONS>"#)
            .prints("Skip: ruled (by file)")
            .prints("timeout computed to be: 150");
    });
}

#[test]
fn googletest_cases_are_discovered_and_wrapped_one_by_one() {
    with_each_cmake(|mut sandbox, is_newest| {
        sandbox.write(
            "unit.cc",
            "#include <gtest/gtest.h>\nTEST(Ring, Works) {}\nTEST(Ring, Broken) { FAIL(); }\n",
        );
        sandbox.write("rules.toml", "[[rule]]\ntest = 'Ring.Broken'\nskip = 'known'");
        sandbox.set("RANKSHIM_RULES", sandbox.path("rules.toml").display().to_string());
        let (before, discover) = match is_newest {
            true => (
                "include(GoogleTest)\nset(CMAKE_TEST_LAUNCHER ${RANKSHIM_EXECUTABLE} --)",
                "gtest_discover_tests(unit PROPERTIES SKIP_RETURN_CODE 125)\nrankshim_discover_tests(unit TEST_PREFIX again.)",
            ),
            false => ("", "rankshim_discover_tests(unit PROPERTIES LABELS unit)"),
        };
        let target = "add_executable(unit unit.cc)\ntarget_link_libraries(unit GTest::gtest_main)";
        let whole = "rankshim_add_test(NAME whole COMMAND unit --gtest_filter=*Works)";
        build(
            &sandbox,
            "CXX",
            &format!("find_package(GTest REQUIRED)\n{before}\n{whole}\n{target}\n{discover}"),
        );
        sandbox.sh("ctest --test-dir build").exits(0).prints("Ring.Broken (Skipped)");
        assert_eq!(
            ["Ring.Works", "Ring.Broken", "whole"]
                .map(|name| sandbox.verdict(&format!("build/{name}"))),
            ["passed", "skipped", "passed"]
        );
    });
}

#[test]
fn ctest_sees_crashes_output_patterns_and_output_before_its_own_timeout() {
    let sandbox = Sandbox::new();
    build(
        &sandbox,
        "NONE",
        r#"rankshim_add_test(NAME crash COMMAND sh -c "kill -SEGV $$")
           rankshim_add_test(NAME pattern COMMAND echo FAILED)
           set_tests_properties(pattern PROPERTIES FAIL_REGULAR_EXPRESSION FAILED)
           rankshim_add_test(NAME slow COMMAND sh -c "echo last'' words; sleep 1000")
           set_tests_properties(slow PROPERTIES TIMEOUT 3)"#,
    );
    let ran = sandbox.sh("ctest --test-dir build --output-on-failure");
    ran.prints("crash (SEGFAULT)")
        .prints("pattern (Failed)")
        .prints("slow (Timeout)")
        .prints("last words");
    assert!(sandbox.read("build/slow.log").ends_with("\nlast words\n"));
    assert_eq!(sandbox.verdict("build/slow"), "running");
    crate::support::await_that("the tree to be gone", || sandbox.survivors().is_empty());
}

#[test]
fn a_test_sees_exactly_the_gpus_that_ctest_assigned() {
    let mut sandbox = Sandbox::on(EIGHT_GPUS);
    sandbox.set("HIP_VISIBLE_DEVICES", "6,4");
    build(
        &sandbox,
        "NONE",
        r#"set(show sh -c "echo sees $HIP_VISIBLE_DEVICES.")
           rankshim_add_test(NAME both COMMAND ${show})
           set_tests_properties(both PROPERTIES RESOURCE_GROUPS 2,gpus:2)
           rankshim_add_test(NAME shared_n2_w1_z1 COMMAND ${show})
           set_tests_properties(shared_n2_w1_z1 PROPERTIES RESOURCE_GROUPS 2,gpus:1)"#,
    );
    sandbox.sh("rankshim --resource-spec --per-gpu 2 > spec.json; ctest --test-dir build --resource-spec-file $PWD/spec.json").exits(0);
    assert!(sandbox.read("build/both.log").ends_with("sees 6,4.\n"));

    let groups = "CTEST_RESOURCE_GROUP_COUNT=2 CTEST_RESOURCE_GROUP_0_GPUS=id:1,slots:1 CTEST_RESOURCE_GROUP_1_GPUS=id:1,slots:1";
    sandbox
        .run(&format!("{groups} put_n2_w1_z1 printenv HIP_VISIBLE_DEVICES"))
        .exits(0)
        .prints_just("4");
    sandbox
        .run(&format!("{groups} outer rankshim inner printenv HIP_VISIBLE_DEVICES"))
        .exits(0)
        .prints_just("4");
    sandbox
        .run(&format!("HIP_VISIBLE_DEVICES=0 {groups} t true"))
        .exits(2)
        .says("CTest assigned GPU");
}
