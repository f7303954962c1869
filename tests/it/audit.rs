use serde_json::json;

use crate::support::Sandbox;

#[test]
fn dead_rules_and_globs_are_listed_with_what_each_rule_takes() {
    let mut sandbox = Sandbox::new();
    sandbox.rules(
        "[[rule]]\ntest = ['get_*', 'gone_*']\nbackend = 'ro'\nskip = 'a'\n\
         [[rule]]\ntest = '*_wave'\nskip = 'b'\n\
         [[rule]]\ntest_regex = '_n\\d'\nunless = { test = 'put_*' }\nvendor = 'nvida'\ntimeout = 5",
    );
    sandbox.write("names", "get_n2\nget_n4\nput_n2\nreduce_wave_n2\n");
    insta::assert_snapshot!(sandbox.run("--check-rules --tests names").exits(1).out);
    let audit = sandbox.run("--check-rules --tests names --format json").json();
    assert_eq!(
        audit["rules"][0],
        json!({ "file": "rules.toml", "line": 1, "reason": "a", "tests": 2, "dead": ["gone_*"] })
    );
    sandbox.rules("[[rule]]\ntest = 'get_*'\nskip = 'a'");
    sandbox.run("--check-rules --tests names").exits(0).prints("0 findings");
    sandbox.rules("[[rule]]\nbackend = ['RO', 'rdma']\nskip = 'a'");
    sandbox.run("--check-rules").exits(1).prints("`rdma` matches nothing").prints("1 finding");
    sandbox.run("RANKSHIM_RULES= --check-rules").exits(0).prints("checked 9 rules");
}

#[test]
fn wrapped_ctest_tests_with_wrong_properties_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("rules.toml", "[[rule]]\ntest = 'inner_*'\nskip = 'a'");
    let shim = "rankshim --rules rules.toml";
    sandbox.write(
        "CTestTestfile.cmake",
        format!(
            "add_test(fine env A=1 {shim} inner_name true)\nadd_test(bare {shim} bare true)\n\
             add_test(other_code {shim} --skip-code 77 t true)\nadd_test(inverted {shim} u true)\n\
             add_test(unwrapped true)\n\
             set_tests_properties(fine other_code inverted PROPERTIES SKIP_RETURN_CODE 125)\n\
             set_tests_properties(inverted unwrapped PROPERTIES WILL_FAIL 1 PASS_REGULAR_EXPRESSION ok)"
        ),
    );
    let ran = sandbox.sh("ctest --show-only=json-v1 | rankshim --check-rules --tests -").exits(1);
    ran.prints("rules.toml:1: takes 1 test")
        .prints("bare: lacks SKIP_RETURN_CODE 125")
        .prints("other_code: lacks SKIP_RETURN_CODE 77")
        .prints("inverted: has WILL_FAIL")
        .prints("inverted: has PASS_REGULAR_EXPRESSION")
        .prints("use require_output")
        .prints("4 findings");
}

#[test]
fn the_built_in_rules_are_audited_only_against_rocshmems_tests() {
    let mut sandbox = Sandbox::new();
    sandbox.write("names", "get_mount\ngemm_n128_k32\n");
    sandbox.run("--check-rules --tests names").exits(0).prints("checked 0 rules");
    sandbox.run("ROCSHMEM_BACKEND=ro --check-rules --tests names").exits(1);
    sandbox.write("full", "unit\nget_n2_w1_z1\n");
    sandbox.run("--check-rules --tests full").exits(1).prints("checked 9 rules");
    let tests =
        json!({ "tests": [{ "name": "a" }, { "name": "b", "command": ["rocshmem_unit"] }] });
    sandbox.write("tests.json", tests.to_string());
    sandbox.run("--check-rules --tests tests.json").exits(1).prints("checked 9 rules");
    sandbox.rules("include = 'rocshmem'\n[[rule]]\ntest = 'gone'\nskip = 'a'");
    sandbox.run("--check-rules --tests names").exits(1).prints("checked 1 rule ");
}
