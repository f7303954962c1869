//! A project that knows nothing of rankshim, run bare and then wrapped.

use super::{results, with_each_cmake};
use crate::support::{PROJECT, Sandbox};

const WRAP: &str = "-DCMAKE_PROJECT_INCLUDE=$PWD/Rankshim.cmake -DRANKSHIM_WRAP_ALL=ON";

/// Each test is named for the result that CTest gives it.
const EVERY_PROPERTY: &str = r#"
function(says name script)
  add_test(NAME ${name} COMMAND sh -c "${script}")
  set_tests_properties(${name} PROPERTIES ${ARGN})
endfunction()
says(Passed_inverted "exit 3" WILL_FAIL ON)
says(Passed_inverted_125 "exit 125" WILL_FAIL yes)
says(Failed_inverted "exit 0" WILL_FAIL 1)
says(Failed_not_inverted "exit 3" WILL_FAIL OFF)
says(Failed_125 "exit 125" LABELS x)
says(Exception_inverted "kill -SEGV $$" WILL_FAIL ON)
says(Passed_by_text "echo fine && exit 1" PASS_REGULAR_EXPRESSION fine)
says(Failed_by_text "echo wrong" PASS_REGULAR_EXPRESSION "by_text|fine")
says(Passed_either "echo b" PASS_REGULAR_EXPRESSION "a\;^b")
says(Passed_whole "printf 'a\\r\\nb'" PASS_REGULAR_EXPRESSION "^a\nb\n$")
says(Passed_across "echo a && echo b >&2" PASS_REGULAR_EXPRESSION "a.*b")
says(Failed_anchored "echo a && echo b" PASS_REGULAR_EXPRESSION "^b")
says(Passed_dialect "echo 'd{2} ]-é'" PASS_REGULAR_EXPRESSION "\\d{2} []][a-]é")
says(Failed_dialect "echo 12" PASS_REGULAR_EXPRESSION "\\d+")
says(Passed_class "echo x7" PASS_REGULAR_EXPRESSION "^[^0-9](a|[0-9])+")
says(Passed_bad_regex "echo '*** x'" FAIL_REGULAR_EXPRESSION "*** x")
says(Passed_ERROR_in_name "true" FAIL_REGULAR_EXPRESSION "ERROR|Test")
says(Failed_on_text "echo fine ERROR" FAIL_REGULAR_EXPRESSION ERROR PASS_REGULAR_EXPRESSION fine)
says(Passed_text_inverted "echo ERROR" FAIL_REGULAR_EXPRESSION ERROR WILL_FAIL ON)
says(Skipped_by_code "exit 77" SKIP_RETURN_CODE 77 WILL_FAIL ON)
says(Skipped_by_125 "exit 125" SKIP_RETURN_CODE 125)
says(Skipped_by_0 "exit 0" SKIP_RETURN_CODE 0)
says(Skipped_by_text "echo no device && exit 1" SKIP_REGULAR_EXPRESSION "no device")
says(Passed_variables "test $A$B = 12" ENVIRONMENT "A=1\;B=2")
says(Passed_server "sleep 1000 >/dev/null 2>&1 & echo $! >server" FIXTURES_SETUP server)
says(Passed_client "kill $(cat server)" FIXTURES_REQUIRED server)
says(Passed_no_litter "test ! -e rankshim-logs" WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/tools)
says(Passed_after_match "echo ready && sleep 1.5" TIMEOUT 1 TIMEOUT_AFTER_MATCH "60\;ready")
says(Passed_not_ready "sleep 1.5" TIMEOUT_AFTER_MATCH "1\;ready")
says(Passed_own_path "test $PATH = /nowhere" ENVIRONMENT PATH=/nowhere)

add_test(NAME Failed_listing COMMAND true --list-tests)
set_tests_properties(Failed_listing PROPERTIES PASS_REGULAR_EXPRESSION cases)
add_test(NAME Passed_words COMMAND printf "<%s>" "" "a;b" [[${x} "q" \]] --)
set_tests_properties(Passed_words PROPERTIES PASS_REGULAR_EXPRESSION [[^<><a.b><.{x} "q" \\><-->]])
add_test(NAME Passed_found_in_folder COMMAND tool WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/tools)
add_test(NAME Passed_rank_crash COMMAND mpiexec.openmpi -n 2 ${CMAKE_SOURCE_DIR}/barrier crash)
set_tests_properties(Passed_rank_crash PROPERTIES WILL_FAIL ON)
add_subdirectory(below)
"#;

fn project(sandbox: &Sandbox, body: &str) {
    let head = "cmake_minimum_required(VERSION 3.10)\nproject(p NONE)\nenable_testing()";
    sandbox.write("CMakeLists.txt", format!("{head}\n{body}\n"));
    sandbox.sh("rankshim --cmake-module > Rankshim.cmake").exits(0);
}

#[test]
fn each_test_keeps_its_verdict_and_its_record_agrees() {
    with_each_cmake(|mut sandbox, _| {
        sandbox.set("LOG_DIR", "");
        sandbox.build_barrier("openmpi");
        sandbox.script("tools/tool", "true");
        sandbox.write("below/CMakeLists.txt", "project(q NONE)\nadd_test(Passed_old_form true)");
        project(&sandbox, EVERY_PROPERTY);
        let bare = results(&sandbox.sh("cmake -B bare && ctest --test-dir bare"));
        assert_eq!(bare.len(), 35, "{bare:#?}");
        for (name, result) in &bare {
            assert!(name.starts_with(result), "bare, {name} is {result}");
        }

        let ran = sandbox.sh(&format!("cmake -B build {WRAP} && ctest --test-dir build"));
        assert_eq!(results(&ran), bare, "{}", ran.err);
        let report = sandbox.run("--report build --format json").json();
        assert_eq!(report["tests"].as_array().unwrap().len(), bare.len());
        for test in report["tests"].as_array().unwrap() {
            let result = bare[test["name"].as_str().unwrap()].replace("Exception", "crashed");
            assert_eq!(test["verdict"], result.to_lowercase(), "{test}");
        }
    });
}

#[test]
fn tests_that_share_a_name_keep_a_record_each() {
    with_each_cmake(|mut sandbox, _| {
        sandbox.set("LOG_DIR", "");
        sandbox.write("below/CMakeLists.txt", "add_test(twin true)");
        project(&sandbox, "add_test(twin test -e mended)\nadd_subdirectory(below)");
        let logs = format!("-DRANKSHIM_OPTIONS=--log-dir={}", sandbox.path("logs").display());
        sandbox.sh(&format!("cmake -B build {WRAP} {logs} && ctest --test-dir build")).exits(8);
        let report =
            "ctest --test-dir build --show-only=json-v1 | rankshim --report logs --tests -";
        sandbox.sh(report).exits(1).prints("2 tests: 1 passed, 1 failed");
        sandbox.sh("touch build/mended; ctest --test-dir build").exits(0);
        sandbox.sh(report).exits(0).prints("2 tests: 2 passed");
        // With a log folder each, it does not matter where CTest is started.
        let twice = "touch apart/mended; ctest --test-dir apart; ctest --test-dir apart/below";
        sandbox.sh(&format!("cmake -B apart {WRAP}; {twice}")).exits(0);
        sandbox.run("--report apart").exits(0).prints("2 tests: 2 passed");
    });
}

#[test]
fn rules_and_the_hang_report_reach_a_project_that_was_not_edited() {
    with_each_cmake(|mut sandbox, _| {
        sandbox.write("rules.toml", "[[rule]]\ntest = 'ruled'\nskip = 'known'");
        sandbox.set("RANKSHIM_RULES", sandbox.path("rules.toml").display().to_string());
        sandbox.write(
            "below/CMakeLists.txt",
            "add_test(ruled false)
             add_test(hangs sleep 1000)
             set_tests_properties(hangs PROPERTIES TIMEOUT 1 WILL_FAIL ON)
             add_test(prefixed rankshim own_name true)",
        );
        project(&sandbox, "add_subdirectory(below)");
        sandbox.sh(&format!("cmake -B build {WRAP}")).exits(0);
        let ran = sandbox.sh("ctest --test-dir build/below --output-on-failure").exits(8);
        ran.prints("ruled (Skipped)").prints("hangs (Failed)").prints("still alive");
        assert_eq!(sandbox.verdict("build/below/hangs"), "timeout");
        assert!(
            sandbox.has("build/below/own_name.log") && !sandbox.has("build/below/prefixed.log")
        );
    });
}

#[test]
fn the_projects_policies_and_its_own_add_test_are_left_alone() {
    with_each_cmake(|sandbox, _| {
        project(
            &sandbox,
            r#"cmake_policy(GET CMP0077 policy)
               message("policy <${policy}>")
               macro(add_test)
                 _add_test(${ARGV})
               endmacro()
               add_test(mine true)"#,
        );
        let wrap = format!("-DCMAKE_PROJECT_INCLUDE={PROJECT}/cmake/Rankshim.cmake");
        sandbox.sh(&format!("cmake -B build {WRAP} {wrap}")).exits(0).says("policy <>");
        sandbox.sh("ctest --test-dir build").exits(0);
        assert_eq!(sandbox.verdict("build/mine"), "passed");
    });
}

#[test]
fn a_pattern_is_found_at_either_end_of_more_output_than_is_held() {
    let sandbox = Sandbox::new();
    sandbox.script("flood", "echo first; yes $(printf %0999d 0) | head -c 70M; echo last");
    let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    let variable = format!(
        "P=PASS_REGULAR_EXPRESSION:{},FAIL_REGULAR_EXPRESSION:{},FAIL_REGULAR_EXPRESSION:{},",
        hex("^first"),
        hex("^0"),
        hex("0\n$")
    );
    sandbox.sh(&format!("{variable} rankshim --ctest-properties P t ./flood >/dev/null")).exits(0);
    sandbox.run("P=COLOUR:00, --ctest-properties P t true").exits(2).says("P holds `COLOUR:00`");
}
