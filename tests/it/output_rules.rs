use crate::support::Sandbox;

#[test]
fn rules_match_what_a_reader_sees_and_the_output_keeps_its_colours() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nfail_on_output = '^ERROR: bad$'");
    for line in [
        r"\033[1;31mERROR\033[0m: bad",
        r"ERR\033[K\033[38:5:9mOR\033(B\033[m: bad",
        r"\033]8;;file:///a.c\033\\ERROR\033]8;;\007: bad",
    ] {
        sandbox
            .run(&format!(r"t printf '{line}\n'"))
            .exits(1)
            .prints("\x1b")
            .says(": ERROR: bad\n");
    }
    sandbox.run(r"t printf '\033]unended\nERROR: bad\n\007'").exits(1);
    sandbox.run(r"t printf '\033[32mno ERROR: bad\n'").exits(0);
}

#[test]
fn each_required_pattern_must_match_some_line() {
    let mut sandbox = Sandbox::new();
    sandbox.rules(
        "[[rule]]\nrequire_output = '^0 errors'\nskip_on_output = 'no device'\n\
         [[rule]]\nrequire_output = 'done'",
    );
    sandbox.run("t sh -c 'echo done >&2; printf \"0 errors\"'").exits(0);
    sandbox
        .run("t echo done")
        .exits(1)
        .says("no line of the output matched require_output: ^0 errors");
    sandbox.run("t echo 0 errors").exits(1).says("require_output: done");
    sandbox.run("t sh -c 'exit 3'").exits(3);
    sandbox.run("t echo no device").exits(125);
}

#[test]
fn output_that_is_still_in_a_filter_is_judged() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nfail_on_output = '^bad$'");
    for (flags, script) in [
        ("", "exec > >(while read l; do sleep .02; echo $l; done); seq 80; echo bad"),
        ("", "exec > >(sleep 2; cat); echo bad"),
        // The leaked process keeps sed from seeing the end of its input, and so from flushing.
        ("", "exec > >(sed s/good/bad/); sleep 1000 & echo good"),
        ("--keep-children", "exec > >(while read l; do sleep .05; echo $l; done); seq 5; echo bad"),
    ] {
        sandbox.run(&format!("{flags} t bash -c '{script}'")).exits(1).prints("bad\n").warns(0);
    }
}

#[test]
fn output_that_never_ends_is_cut_with_a_warning() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("t sh -c '(while echo beat; do sleep .01; done) & exit 0'");
    ran.exits(0).warns(1).says("the output had not ended 10s after the test");
    assert_eq!(sandbox.survivors(), []);
}
