use crate::support::Sandbox;
use crate::support::fixtures::EIGHT_GPUS;

#[test]
fn the_built_in_rules_skip_by_backend() {
    let sandbox = Sandbox::new();
    for (name, skipped_on, reason) in [
        ("host_amo_add_n2_w1_z1", &["ro", "gda"][..], "host non-MPI IPC tests require IPC backend"),
        ("wggetnbi_n2_w1_z64", &["ro"], "AIROCSHMEM-120: RO get tests abort"),
        ("g_n2_w1_z1", &["gda"], "AIROCSHMEM-162: GDA _g not implemented"),
        ("amo_finc_n2_w1_z1", &["ro"], "AIROCSHMEM-211: RO amo abort"),
        ("putmem_signal_on_stream_n2_w1_z1", &["ro"], "AIROCSHMEM-217: RO sometimes abort"),
        ("flood_put_n2_w1_z1", &["ro"], "AIROCSHMEM-324: RO flood tests fail in UCX"),
        ("fence_fanout_n2_w1_z1", &["ro"], "AIROCSHMEM-418: fence tests not supported on RO"),
        ("reduce_wave_n2_w1_wf1", &["ro"], "AIROCSHMEM-409: wave tests not supported on RO"),
        ("tile_reduce_wave_n2_w1_wf1", &[], ""),
    ] {
        for backend in ["ro", "gda", "ipc", "multi"] {
            let ran = sandbox.run(&format!("--backend {backend} {name} true"));
            match skipped_on.contains(&backend) {
                true => ran.exits(125).says(&format!("Skip: {name} ({reason})\n")),
                false => ran.exits(0),
            };
        }
    }
    sandbox.run("flood_put_a echo Data validation error at idx 3").exits(1);
    sandbox.run("fence_a echo 2 data validation errors detected").exits(1);
    sandbox.run("put_a echo Data validation error").exits(0);
}

#[test]
fn each_condition_holds_fails_or_is_unknown() {
    let mut sandbox = Sandbox::on(EIGHT_GPUS);
    for (condition, line, applies) in [
        ("test = 'a[1]*'", "'a[1]-x' p", true),
        ("test = 'a[1]*'", "a1 p", false),
        ("test = ['x', 'caf?']", "café p", true),
        ("test_regex = 'n[0-9]+$'", "ring_n12 p", true),
        ("test_regex = ['^n', 'x|ring']", "ring p", true),
        ("executable = 'p*'", "t mpirun dir/prog", true),
        ("backend = 'RO'", "ROCSHMEM_BACKEND=ro t p", true),
        ("backend = '*'", "--backend multi t p", false),
        ("unless = { backend = 'ro' }", "t p", false),
        ("unless = { backend = 'ro' }", "ROCSHMEM_BACKEND=gda t p", true),
        ("unless = { vendor = 'amd', ranks = 1 }", "t mpirun -n 2 p", true),
        ("unless = { vendor = 'amd', ranks = 1 }", "t p", false),
        ("launcher = 'slr'", "ROCSHMEM_SLR_NP=2 t p", true),
        ("arch = 'gfx9*'\ngpu_memory_mib = '>=196592'", "t p", true),
        ("gpus = '<8'", "t env HIP_VISIBLE_DEVICES=0 p", true),
        ("gpus = '!=8'", "t p", false),
        ("vendor = 'none'\ngpus = 0\nshm_mib = 0", "RANKSHIM_SYSROOT=tmp t p", true),
        ("unless = { arch = 'gfx942' }", "RANKSHIM_SYSROOT=tmp t p", false),
        ("ranks = '> 8'", "t mpirun -n 9 p", true),
        ("ranks = [2, '<=0']", "t mpirun p", false),
        ("env = { A = 1, B = '' }", "t mpirun -x A=1 p", true),
        ("env = { A = '?*' }", "t p", false),
        ("build = { USE_RO = '*' }", "t p", false),
    ] {
        sandbox.rules(format!("[[rule]]\n{condition}\nskip = 'why'"));
        assert_eq!(sandbox.explain(line)["reason"] == "why", applies, "{condition} for {line}");
    }
}

#[test]
fn the_first_skip_and_the_last_setting_win_and_tables_add_up() {
    let mut sandbox = Sandbox::new();
    sandbox.write(
        "site/a.toml",
        "include = 'b.toml'\n[[rule]]\ntimeout = 300\nset_env = { A = 1, B = 1 }",
    );
    sandbox.write("site/b.toml", "[[rule]]\ntest = 's'\nskip = 'first'");
    sandbox.rules(
        "include = ['rocshmem', 'site/a.toml', 'site/b.toml']\n\
         [[rule]]\ntimeout = 7\nset_env = { B = 2 }\n[[rule]]\ntest = 's'\nskip = 'second'",
    );
    sandbox.run("s true").exits(125).says("(first)");
    assert_eq!(sandbox.explain("s true")["rules"].as_array().unwrap().len(), 4);
    assert_eq!(sandbox.explain("t true")["timeout"], 7.0);
    sandbox.run("t sh -c 'echo $A$B'").prints_just("12");
    sandbox.run("ROCSHMEM_BACKEND=ro get_a true").exits(125);
}

#[test]
fn run_skipped_ignores_rules_but_not_fit() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    sandbox.run("--run-skipped --backend ro get_n2_w1_z1 true").exits(0);
    sandbox
        .run("--run-skipped --backend ro get_n16_w1_z1 true")
        .exits(125)
        .says("16 ranks required");
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let mut sandbox = Sandbox::new();
    sandbox
        .rules("\u{feff}# déjà vu\r\n\r\n[[rule]]  \r\ntest = \"é*\" # accents\r\nskip = \"ça\"");
    sandbox.run("été true").exits(125).says("(ça)");
    sandbox.rules("");
    sandbox.run("ROCSHMEM_BACKEND=ro get_a true").exits(0).says("Backend: ro");
}

#[test]
fn mistakes_give_the_file_the_line_and_the_cause() {
    let mut sandbox = Sandbox::new();
    let mut messages = String::new();
    for text in [
        &b"[[rules]]\nskip = 'x'"[..],
        b"[rule]\nskip = 'x'",
        b"[[rule]]\ntest = 'a'\n\ntimout = 5",
        b"[[rule]]\nskip = 'x'\n[[rule]]\ntest = 'a'",
        b"[[rule]]\nskip = true",
        b"[[rule]]\nskip = 'x'\ntest = []",
        b"[[rule]]\nskip = 'x'\nranks = 'many'",
        b"[[rule]]\nretries = -1",
        b"[[rule]]\nskip = 'x'\nunless = { vendr = 'amd' }",
        b"[[rule]]\nskip = 'x'\nunless = {}",
        b"[[rule]]\nset_env = { 'A=B' = 1 }",
        b"[[rule]]\nfail_on_output = [\n'fine',\n'(open']",
        b"[[rule]]\nskip = 'x\n",
        b"[backend]\nprobes = 'x'",
        b"# one\n# caf\xe9",
        b"\xff\xfe[\0[\0",
        b"\ninclude = 'absent.toml'",
        b"include = 'rules.toml'",
    ] {
        sandbox.rules(text);
        messages += &sandbox.run("--no-banner t true").exits(2).err;
        assert_eq!(sandbox.verdict("t"), "error");
    }
    insta::assert_snapshot!(messages);
    sandbox.run("--rules bin t true").exits(2).says("cannot read bin: Is a directory");
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nskip =\u{a0}'x'");
    sandbox.run("t true").exits(2).says("rules.toml:2: ").says("this line has U+00A0");
}

#[test]
fn only_check_rules_compiles_a_regex_that_is_not_reached() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\ntest = 'other'\nfail_on_output = '('");
    sandbox.run("t true").exits(0);
    sandbox.run("--check-rules").exits(2).says("rules.toml:3: bad regex");
}

#[test]
fn includes_nest_eight_deep() {
    let sandbox = Sandbox::new();
    for depth in 0..9 {
        sandbox.write(
            &format!("{depth}.toml"),
            format!("include = ['{0}.toml', './{0}.toml']", depth + 1),
        );
    }
    sandbox.write("9.toml", "[[rule]]\nskip = 'deep'");
    sandbox.run("--rules 1.toml t true").exits(125);
    sandbox.run("--rules 0.toml t true").exits(2).says("limit of 8 deep");
}

#[test]
fn the_built_in_rules_are_what_the_parser_makes_of_their_file() {
    let sandbox = Sandbox::new();
    let file = format!("{}/rules/rocshmem.toml", crate::support::PROJECT);
    let text = std::fs::read_to_string(&file).unwrap();
    let globs = text.split('"').filter_map(|string| string.strip_suffix('*'));
    sandbox.write("names", globs.map(|start| format!("{start}n2_w1_z1\n")).collect::<String>());
    sandbox.script("suite/test", "");
    sandbox.script("suite/rocshmem_info", "echo USE_GDA : ON");
    for variable in ["A=b", "TEST=ro", "ROCSHMEM_BACKEND=ipc", "ROCSHMEM_BACKEND_TYPE=ro"] {
        let explain = |rules: &str| {
            let line =
                format!("{variable} {rules} --explain --format json --tests names -- suite/test");
            sandbox.run(&line).exits(0).out
        };
        let built_in = explain("");
        assert!(built_in.lines().count() > 30);
        assert_eq!(built_in, explain(&format!("--rules {file}")).replace(&file, "rocshmem"));
    }
}
