//! Real CMake, CTest and GoogleTest: the system's CMake, and the newest, from `.venv`.

mod discovery;
mod wrap_all;

use std::collections::BTreeMap;

use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{PROJECT, Ran, Sandbox};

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

/// The first word of each test's result, as CTest printed it.
fn results(ran: &Ran) -> BTreeMap<String, String> {
    let result = |line: &str| {
        let (_, line) = line.split_once(" Test ")?.1.split_once(": ")?;
        let (name, rest) = line.split_once(" .")?;
        let word = rest.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty())?;
        Some((name.into(), word.into()))
    };
    ran.out.lines().filter_map(result).collect()
}

/// Configures and builds a project that includes the module.
fn build(sandbox: &Sandbox, languages: &str, body: &str) {
    let head =
        format!("cmake_minimum_required(VERSION 3.20)\nproject(p {languages})\nenable_testing()");
    sandbox.write("CMakeLists.txt", format!("{head}\ninclude(Rankshim.cmake)\n{body}\n"));
    sandbox
        .sh("rankshim --cmake-module > Rankshim.cmake && cmake -B build && cmake --build build")
        .exits(0);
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
fn the_module_keeps_arguments_as_text_and_no_property_hides_an_error() {
    with_each_cmake(|sandbox, _| {
        sandbox.write("my rules.toml", "[[rule]]\ntest = 'ruled'\nskip = 'by file'");
        build(
            &sandbox,
            "NONE",
            r#"rankshim_add_test(NAME "odd name" TIMEOUT 1.5m COMMAND printf "<%s>" "" "a;b" [[${x} "q" \]] CONFIGURATIONS)
               set(RANKSHIM_OPTIONS --skip-code 77)
               rankshim_add_test(NAME ruled RULES "my rules.toml" GPUS 2 COMMAND false)
               rankshim_add_test(NAME late TIMEOUT 0.5 COMMAND sh -c "echo ok; sleep 1000")
               set_tests_properties(late PROPERTIES PASS_REGULAR_EXPRESSION ok)
               rankshim_add_test(NAME inverted COMMAND false)
               rankshim_add_test(NAME misruled RULES missing.toml COMMAND false)
               set_tests_properties(inverted misruled PROPERTIES WILL_FAIL TRUE)"#,
        );
        let ran = sandbox.sh("ctest --test-dir build -V").exits(8);
        let shown = results(&ran);
        assert_eq!(
            ["late", "inverted", "misruled"].map(|name| &*shown[name]),
            ["Failed", "Passed", "Failed"]
        );
        ran.prints(r#"<><a;b><${x} "q" \><CONFIGURATIONS>"#)
            .prints("Skip: ruled (by file)")
            .prints("timeout computed to be: 150");
    });
}

#[test]
fn ctests_limit_comes_after_the_timeout_that_applies_however_it_is_spelt() {
    with_each_cmake(|sandbox, _| {
        build(
            &sandbox,
            "NONE",
            r#"foreach(time 0 0.0m 500ms .5 8.0 010 2MIN 1h 1d)
                 rankshim_add_test(NAME t${time} TIMEOUT ${time} COMMAND true)
               endforeach()
               set(RANKSHIM_OPTIONS --kill-after 500ms)
               rankshim_add_test(NAME option TIMEOUT 600 COMMAND true)
               rankshim_add_test(NAME property COMMAND true)
               set_tests_properties(option property PROPERTIES TIMEOUT 10)"#,
        );
        let listing = sandbox.sh("ctest --test-dir build --show-only=json-v1").json();
        let limit = |test: &serde_json::Value| {
            let mut properties = test["properties"].as_array().unwrap().iter();
            let timeout = properties.find(|property| property["name"] == "TIMEOUT");
            timeout.map_or(0.0, |timeout| timeout["value"].as_f64().unwrap()) as u32
        };
        let limits: Vec<_> = listing["tests"].as_array().unwrap().iter().map(limit).collect();
        assert_eq!(limits, [0, 0, 31, 31, 38, 40, 150, 3630, 86430, 626, 36]);
        sandbox.sh("ctest --test-dir build").exits(0);
    });
}

#[test]
fn googletest_cases_are_discovered_and_wrapped_one_by_one() {
    with_each_cmake(|mut sandbox, is_newest| {
        sandbox.write(
            "unit.cc",
            "#include <gtest/gtest.h>\nTEST(Ring, Works) {}\nTEST(Ring, Broken) { FAIL(); }\n",
        );
        sandbox.write("rules.toml", "[[rule]]\ntest = '*Ring.Broken'\nskip = 'known'");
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
fn ctest_sees_crashes_output_patterns_and_a_prefixed_tests_output_before_its_own_timeout() {
    let sandbox = Sandbox::new();
    build(
        &sandbox,
        "NONE",
        r#"rankshim_add_test(NAME crash COMMAND sh -c "kill -SEGV $$")
           rankshim_add_test(NAME pattern COMMAND echo FAILED)
           set_tests_properties(pattern PROPERTIES FAIL_REGULAR_EXPRESSION FAILED)
           add_test(NAME slow COMMAND rankshim slow sh -c "echo last'' words; sleep 1000")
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
fn ctests_assignment_is_leased_and_narrows_the_mask_only_for_a_test_with_a_need() {
    let mut sandbox = Sandbox::on(EIGHT_GPUS);
    sandbox.set("HIP_VISIBLE_DEVICES", "6,4,2");
    build(
        &sandbox,
        "NONE",
        r#"set(show sh -c "echo sees $HIP_VISIBLE_DEVICES.")
           rankshim_add_test(NAME stated GPUS 2 COMMAND ${show})
           rankshim_add_test(NAME silent COMMAND ${show})
           rankshim_add_test(NAME guessed_n2_w1_z1 COMMAND ${show})
           set_tests_properties(stated silent guessed_n2_w1_z1 PROPERTIES RESOURCE_GROUPS 2,gpus:1)"#,
    );
    sandbox.sh("rankshim --resource-spec > spec.json; ctest --test-dir build --resource-spec-file $PWD/spec.json").exits(0);
    for name in ["stated", "guessed_n2_w1_z1"] {
        let leased = &sandbox.record(&format!("build/{name}"))["gpus"];
        let log = sandbox.read(format!("build/{name}.log"));
        assert!(log.ends_with(&format!("sees {},{}.\n", leased[0], leased[1])), "{log}");
        assert!(!log.contains("add --gpus"), "{log}");
    }
    let log = sandbox.read("build/silent.log");
    assert!(log.ends_with("sees 6,4,2.\n") && log.contains("add --gpus"), "{log}");
    assert_eq!(sandbox.record("build/silent")["gpus"].as_array().unwrap().len(), 2);

    sandbox.write("rules.toml", "[[rule]]\ntest = 'silent'\nneed_gpus = 1");
    let audit = "ctest --test-dir build --show-only=json-v1 | rankshim --check-rules --tests -";
    let ran = sandbox.sh(audit).prints("silent: has GPUs in RESOURCE_GROUPS");
    assert_eq!(ran.out.matches("add --gpus").count(), 1, "{}", ran.out);
    sandbox.sh(&format!("{audit} --rules rules.toml")).exits(0);
}

/// The variables that CTest sets for one group with each of these ids.
fn assigned(resource: &str, ids: &[&str]) -> String {
    let group = |(n, id)| {
        let upper = resource.to_uppercase();
        format!(
            " CTEST_RESOURCE_GROUP_{n}=cores,{resource} CTEST_RESOURCE_GROUP_{n}_CORES=id:7,slots:1 \
                 CTEST_RESOURCE_GROUP_{n}_{upper}=id:{id},slots:1"
        )
    };
    let groups: String = ids.iter().enumerate().map(group).collect();
    format!("CTEST_RESOURCE_GROUP_COUNT={}{groups}", ids.len())
}

/// Prints the mask, then each group's id.
const SHOW_IDS: &str = "echo ${ROCR_VISIBLE_DEVICES-${ZE_AFFINITY_MASK-all}} \
    $(env | sort | sed -n '/_CORES=id:7/d; s/^CTEST.*=id:\\(.*\\),slots:1$/\\1/p')";

#[test]
fn ctests_ids_name_the_assigned_gpus_whatever_the_mask_becomes() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    sandbox.script("show", SHOW_IDS);
    for (resource, ids, start, seen) in [
        ("gpus", &["5", "2"][..], "t", "all 5 2"),
        ("gpus", &["5", "2"], "--gpus 2 t", "5,2 0 1"),
        ("gpus", &["5", "2"], "--gpus 1 t", "5,2 0 1"),
        ("gpus", &["5", "5"], "put_n2_w1_z1", "5 0 0"),
        ("gpus", &["5", "5"], "--gpus 3 t", "5,0,1 0 0"),
        ("gpus", &["first"], "t", "all first"),
        ("cudagpu", &["3"], "--gpus 1 t", "3 0"),
        ("gfx942", &["3"], "--gpus 1 t", "3 0"),
        ("gpu_memory", &["3"], "--gpus 1 t", "0 3"),
        ("gpus", &["5", "2"], "--gpus 2 outer rankshim inner", "5,2 0 1"),
        ("gpus", &["5", "2"], "--gpus 2 outer rankshim --gpus 1 inner", "5 0 0"),
        ("gpus", &["5", "2"], "outer rankshim --gpus 2 inner", "2,5 1 0"),
    ] {
        let line = format!("RANKSHIM_PER_GPU=1 {} {start} ./show", assigned(resource, ids));
        sandbox.run(&line).exits(0).prints_just(seen);
    }
    sandbox.run(&format!("{} --gpus 9 t true", assigned("gpus", &["1"]))).exits(125);
    let beyond = assigned("gpus", &["8"]);
    sandbox.run(&format!("{beyond} --gpus 1 t true")).exits(2).says("CTest assigned GPU");

    // Level Zero numbers devices in its own order, whatever the mask's.
    let intel = Sandbox::on("intel-max-1550-4");
    intel.script("show", SHOW_IDS);
    intel
        .run(&format!("{} --gpus 2 t ./show", assigned("sycl", &["5", "2"])))
        .prints_just("2,5 1 0");
}

#[test]
fn explaining_a_test_under_ctest_creates_no_lock_folder() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let line = format!("RANKSHIM_LOCK_DIR=new {} --gpus 1 t true", assigned("gpus", &["1", "2"]));
    assert_eq!(sandbox.explain(&line)["gpus_needed"], 2);
    assert!(!sandbox.has("new"));
}
