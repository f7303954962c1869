mod bad_input;

use std::os::unix::ffi::OsStrExt;

use crate::support::{Sandbox, finish};

#[test]
fn both_call_forms_name_the_test() {
    let sandbox = Sandbox::new();
    sandbox
        .run("named echo hi")
        .prints_just("hi")
        .says("Test: named (Launcher: none, Backend: unknown, Executable: echo)");
    sandbox.run("named -- echo --quiet").prints_just("--quiet");
    sandbox.run("-- /bin/echo a b").says("Test: echo a b (");
    sandbox.run("-- true --gtest_filter=Suite.Case --other").says("Test: Suite.Case (");
    sandbox.run("--name -dashed -- true").says("Test: -dashed (");
    sandbox.run("report true").exits(0).says("Test: report (");
    sandbox.run(&format!("-- true {}", "long ".repeat(2000))).exits(0);
}

#[test]
fn names_and_arguments_may_be_any_bytes() {
    let sandbox = Sandbox::new();
    let odd = std::ffi::OsStr::from_bytes(b"caf\xe9\n");
    let output = sandbox.shim("").arg(odd).args(["printf", "%s"]).arg(odd).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), odd.as_bytes()));
}

#[test]
fn bad_usage_names_its_cause() {
    let sandbox = Sandbox::new();
    for (line, cause) in [
        ("", "no command given"),
        ("name", "no command given"),
        ("'' true", "name is empty"),
        ("--timout 5 t true", "unknown option --timout; did you mean `--timeout`?"),
        (
            "--timeout soon t true",
            r#"--timeout: expected a time such as 90, 1.5, 600s, 10m or 1h, found "soon""#,
        ),
        ("RANKSHIM_RETRIES=-1 t true", r#"RANKSHIM_RETRIES: expected a whole number, found "-1""#),
        ("RANKSHIM_VENDOR=voodoo t true", "RANKSHIM_VENDOR: expected nvidia, amd"),
        ("--per-gpu 0 t true", "--per-gpu: expected a whole number above 0"),
        ("--skip-code 256 t true", "--skip-code: expected an exit code"),
        ("--max-log 8X t true", "--max-log: expected a size"),
        ("RANKSHIM_MAX_LOG=8 t true", "RANKSHIM_MAX_LOG: expected a size of at least 1K"),
        ("--max-log=-1M t true", "--max-log: expected a size"),
        ("--devices --workers", "two tools"),
        ("--devices --format junit", "go with --report"),
        ("--baseline old t true", "--baseline goes with --report"),
        ("--tests names t true", "--tests goes with"),
        (&format!("{} true", "x".repeat(4097)), "over the limit of 4 KiB"),
    ] {
        sandbox.run(line).exits(2).says(cause).prints_just("");
    }
}

#[test]
fn a_flag_beats_a_rule_which_beats_a_variable() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\ntest = 'ruled'\ntimeout = '2m'");
    sandbox.set("RANKSHIM_TIMEOUT", "1.5");
    assert_eq!(sandbox.explain("plain true")["timeout"], 1.5);
    assert_eq!(sandbox.explain("ruled true")["timeout"], 120.0);
    assert_eq!(sandbox.explain("--timeout 1h ruled true")["timeout"], 3600.0);
    assert!(sandbox.explain("--timeout 0 ruled true")["timeout"].is_null());
    assert!(sandbox.explain("RANKSHIM_TIMEOUT= plain true")["timeout"].is_null());
}

#[test]
fn a_switch_is_off_at_zero() {
    let sandbox = Sandbox::new();
    sandbox.run("RANKSHIM_NO_BANNER=1 t true").never_shows("Test:");
    sandbox.run("RANKSHIM_NO_BANNER=0 t true").says("Test:");
}

#[test]
fn the_help_and_the_manual_name_the_same_options() {
    let sandbox = Sandbox::new();
    sandbox.run("--version").exits(0).prints_just(concat!("rankshim ", env!("CARGO_PKG_VERSION")));
    let help = sandbox.run("--help").exits(0).prints("Examples:").out;
    let manual =
        std::fs::read_to_string(format!("{}/docs/command-line.md", crate::support::PROJECT))
            .unwrap();
    let flags = |text: &str| -> std::collections::BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '-');
        words
            .filter(|word| word.starts_with("--") && !word.ends_with('-'))
            .map(String::from)
            .collect()
    };
    assert_eq!(flags(&help), flags(&manual));
}

#[test]
fn explain_shows_the_plan_and_touches_nothing() {
    let sandbox = Sandbox::on("amd-mi300x-8");
    let line = "get_n2_w1_z1 mpirun -n 2 -x ROCSHMEM_BACKEND=ro touch ran";
    insta::assert_snapshot!(sandbox.with_flags("--explain", line).exits(0).out);
    assert!(!sandbox.has("ran") && !sandbox.has("get_n2_w1_z1.rankshim.json"));
    assert_eq!(
        sandbox.explain(line)["rules"],
        serde_json::json!([{ "file": "rocshmem", "line": 13 }])
    );
}

#[test]
fn explain_takes_a_list_from_stdin() {
    let sandbox = Sandbox::new();
    let ran = sandbox
        .sh(r"printf '\xef\xbb\xbfget_a \r\n\r\nputé' | rankshim --explain --backend ro --tests -");
    ran.exits(0).prints_just("skip  get_a (AIROCSHMEM-120: RO get tests abort)\nrun   puté");
    sandbox.write("names", b"\xff\xfea\0\n\0");
    sandbox.run("--explain --tests names").exits(2).says("names:1: not UTF-8");
    sandbox.run("--explain --tests bin").exits(2).says("cannot read bin: Is a directory");
}

#[test]
fn a_listing_run_is_passed_straight_through() {
    let sandbox = Sandbox::new();
    let ran = finish(sandbox.start("--backend ro get_a echo --gtest_list_tests")).exits(0);
    assert_eq!((&*ran.out, &*ran.err), ("--gtest_list_tests\n", ""));
    assert!(!sandbox.has("get_a.log") && !sandbox.has("get_a.rankshim.json"));
    sandbox.run("t ./absent --collect-only").exits(127);
}
