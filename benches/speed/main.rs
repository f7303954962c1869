//! Prints the table of docs/performance.md. Every figure is a median of interleaved runs.
//!
//!     cargo bench -- --baseline path/to/test_wrapper.sh [SECTION...]

mod race;
#[allow(dead_code, reason = "shared with the tests, which use all of it")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

use std::fmt::Write;
use std::fs;

use race::{Runner, race};
use support::fixtures::{EIGHT_GPUS, probe_output};
use support::{PROJECT, RANKSHIM, Sandbox};

const NO_OP: &str = "suite/rocshmem_functional_tests";
const ARGUMENTS: &str = "-a 2 -w 1 -z 1 -s 1048576 -localbuftype heap";

type Section = fn(&Bench);
const SECTIONS: [(&str, Section); 10] = [
    ("overhead", overhead),
    ("vendors", vendors),
    ("rules", rules),
    ("ctest", ctest),
    ("placement", placement),
    ("tee", tee),
    ("suite", suite),
    ("size", size),
    ("neighbours", neighbours),
    ("pytest", pytest),
];

fn main() {
    let mut words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let Some(flag) = words.iter().position(|word| word == "--baseline") else {
        let names = SECTIONS.map(|(name, _)| name).join(" ");
        return eprintln!("usage: cargo bench -- --baseline WRAPPER [{names}]");
    };
    let baseline = words.drain(flag..=flag + 1).next_back().unwrap();
    let baseline = fs::read(&baseline).unwrap_or_else(|cause| panic!("{baseline}: {cause}"));
    println!("| work | rankshim | compared with | ratio |\n|---|---|---|---|");
    for (_, section) in
        SECTIONS.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|w| w == name))
    {
        section(&Bench::on(EIGHT_GPUS, &baseline));
    }
}

struct Bench<'a> {
    sandbox: Sandbox,
    baseline: &'a [u8],
}

impl<'a> Bench<'a> {
    /// A suite on this fixture: a no-op test, a probe beside it, and the baseline as `./baseline`.
    fn on(machine: &str, baseline: &'a [u8]) -> Self {
        let mut sandbox = Sandbox::on(machine);
        sandbox.set("LOG_DIR", "logs");
        sandbox.write("baseline", baseline);
        let rows = format!("{:?}", probe_output(&["ro"]));
        sandbox.write(
            "info.c",
            format!("#include <stdio.h>\nint main() {{ fputs({rows}, stdout); }}"),
        );
        // Installed, since a file fresh from the linker maps more slowly than one that was copied.
        let install =
            format!("install {RANKSHIM} rankshim; install -D /bin/true {NO_OP}; chmod +x baseline");
        sandbox.sh(&format!("{install}; cc -o suite/rocshmem_info info.c")).exits(0);
        Self { sandbox, baseline }
    }

    fn exiting(&self, expected_code: i32, line: &str) -> Runner {
        let words = shlex::split(line).unwrap();
        let mut command = self.sandbox.command(self.sandbox.path(&words[0]));
        // Sharing a log would make each wrapper pay for the disk work that the other left.
        command
            .args(&words[1..])
            .env("LOG_DIR", if words[0] == "baseline" { "baseline_logs" } else { "logs" });
        Runner { command, expected_code }
    }

    /// The first word is a path.
    fn runner(&self, line: &str) -> Runner {
        self.exiting(0, line)
    }

    fn shell(&self, script: &str) -> Runner {
        self.runner(&format!("/bin/sh -c {}", shlex::try_quote(script).unwrap()))
    }

    /// What each prefix adds to the no-op test, in milliseconds.
    fn overheads(&self, rounds: usize, prefixes: [&str; 3]) -> [f64; 3] {
        let [first, second, third] = prefixes;
        let runners = ["", first, second, third]
            .map(|prefix| self.runner(&format!("{prefix} {NO_OP} {ARGUMENTS}")));
        let [bare, wrapped @ ..] = race(rounds, runners, || ());
        wrapped.map(|time| time - bare)
    }

    /// The overheads of rankshim, the baseline and GNU timeout.
    fn wrappers(&self, rounds: usize, flags: &str, name: &str) -> [f64; 3] {
        self.overheads(
            rounds,
            [
                &format!("rankshim {flags} {name}"),
                &format!("baseline {name}"),
                "/usr/bin/timeout 300",
            ],
        )
    }

    fn ctest(&self, jobs: usize, wrapper: &str, names: &[String], command: &str) -> Runner {
        let folder = format!("with_{wrapper}");
        let root = self.sandbox.path("");
        let prefix = |name| {
            if wrapper == "nothing" {
                String::new()
            } else {
                format!("{} {name}", root.join(wrapper).display())
            }
        };
        let tests = names.iter().map(|name| {
            format!("add_test({name} {} {})\n", prefix(name), root.join(command).display())
        });
        self.sandbox.write(&format!("{folder}/CTestTestfile.cmake"), tests.collect::<String>());
        self.runner(&format!("/usr/bin/ctest --test-dir {folder} -j {jobs}"))
    }
}

fn row(work: &str, ours: f64, other: &str, theirs: f64) {
    let time = |ms: f64| match ms {
        ..10.0 => format!("{ms:.2} ms"),
        ..1000.0 => format!("{ms:.0} ms"),
        _ => format!("{:.2} s", ms / 1e3),
    };
    println!("| {work} | {} | {other}: {} | {:.1} |", time(ours), time(theirs), theirs / ours);
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("put{number}_n2_w1_z64")).collect()
}

fn overhead(bench: &Bench) {
    let [ours, baseline, timeout] = bench.wrappers(1000, "", "put_n2_w1_z1");
    row("overhead of a wrapped run", ours, "baseline", baseline);
    row("the same", ours, "GNU `timeout`", timeout);
    let skip = |wrapper| bench.exiting(125, &format!("{wrapper} get_n2_w1_z1 {NO_OP} {ARGUMENTS}"));
    let [ours, baseline] = race(500, ["rankshim", "baseline"].map(skip), || ());
    row("a skip by rule", ours, "baseline", baseline);
    let holder = bench.sandbox.hold("held_n2_w1_z1");
    let [ours, baseline, _] = bench.wrappers(300, "", "put_n2_w1_z1");
    row("overhead beside another test, so with a new mask", ours, "baseline", baseline);
    support::release(holder);
    bench.sandbox.write(
        "watch.toml",
        "include = 'rocshmem'\n[[rule]]\nfail_on_output = 'error \\d+|mismatch'",
    );
    let [ours, baseline, _] = bench.wrappers(300, "--rules watch.toml", "put_n2_w1_z1");
    row("overhead with a rules file and an output regex", ours, "baseline", baseline);
}

fn vendors(bench: &Bench) {
    for machine in ["nvidia-h100-8", "intel-max-1550-4", "tpu-v5e-8", "ipu-c2-2", "cpu-only-bmc"] {
        let bench = Bench::on(machine, bench.baseline);
        let has_no_gpu = machine.starts_with("cpu");
        for number in (0..300).filter(|_| has_no_gpu) {
            bench.sandbox.write(
                &format!("root/sys/bus/pci/devices/{number:04x}:10:00.0/vendor"),
                "0x8086\n",
            );
        }
        let [ours, baseline, _] = bench.wrappers(300, "", "put_n2_w1_z1");
        let machine =
            if has_no_gpu { "300 PCI devices and no GPU".into() } else { format!("`{machine}`") };
        row(&format!("overhead on {machine}"), ours, "baseline", baseline);
    }
}

/// A mix of what people write: lists of globs, conditions, and one regex in ten.
fn many_rules(count: usize) -> String {
    (0..count).fold(String::new(), |mut text, number| {
        let condition = match number % 10 {
            0 => format!("test_regex = '^family{number}_n\\d+'"),
            1..4 => format!("test = [\"family{number}_*\", \"*_variant{number}\"]\nranks = \">2\""),
            _ => format!("test = \"family{number}_*\"\nbackend = \"ro\""),
        };
        writeln!(
            text,
            "[[rule]]\n{condition}\nskip = \"TICKET-{number}: aborts on this backend\"\n"
        )
        .unwrap();
        text
    })
}

fn rules(bench: &Bench) {
    for count in [1000, 10_000] {
        bench.sandbox.write(&format!("{count}.toml"), many_rules(count));
    }
    let prefixes = ["rankshim --rules 1000.toml", "rankshim --rules 10000.toml", "baseline"]
        .map(|p| format!("{p} put_n2_w1_z1"));
    let [thousand, ten_thousand, baseline] =
        bench.overheads(100, prefixes.each_ref().map(String::as_str));
    row("overhead with 1,000 rules", thousand, "baseline, with its eight", baseline);
    row("overhead with 10,000 rules", ten_thousand, "ten times that with 1,000", 10.0 * thousand);
}

fn ctest(bench: &Bench) {
    for (count, rounds) in [(692, 3), (6920, 1)] {
        let suites = ["rankshim", "baseline", "nothing"]
            .map(|wrapper| bench.ctest(1, wrapper, &names(count), NO_OP));
        let [ours, baseline, bare] = race(rounds, suites, || ());
        row(&format!("{count} no-op tests under `ctest`"), ours, "baseline", baseline);
        row("the same", ours, "no wrapper", bare);
    }
}

/// A simulation: the test holds its first two visible GPUs, which are lock files, for 200 ms.
fn placement(bench: &Bench) {
    let holds = "IFS=,; set -- ${ROCR_VISIBLE_DEVICES:-0,1}; exec flock ../gpu.$1 flock ../gpu.$2 sleep 0.2";
    bench.sandbox.script("suite/rocshmem_stand_in", holds);
    let suites = ["rankshim", "baseline"]
        .map(|wrapper| bench.ctest(4, wrapper, &names(32), "suite/rocshmem_stand_in"));
    let [ours, baseline] = race(3, suites, || ());
    row("32 two-GPU tests under `ctest -j4` (simulated)", ours, "baseline", baseline);
}

fn tee(bench: &Bench) {
    bench
        .sandbox
        .write("watch.toml", "[[rule]]\nfail_on_output = '[Vv]alidation error|mismatch at \\d+'");
    bench.sandbox.write(
        "emit.c",
        "#include <stdlib.h>\n#include <unistd.h>\n\
         int main(int c, char **v) { long size = atol(v[1]), left = atol(v[2]) << 20; char *b = malloc(size);\n\
         for (long i = 0; i < size; i++) b[i] = i % 100 == 99 ? 10 : \"rank 3 sent 4096 bytes in 12 us, \"[i % 33];\n\
         for (; left > 0; left -= size) if (write(1, b, size) != size) return 1; }",
    );
    bench.sandbox.sh("cc -O2 -o emit emit.c").exits(0);
    let reset = || {
        ["out", "log", "logs/t.log"]
            .into_iter()
            .for_each(|file| drop(fs::remove_file(bench.sandbox.path(file))))
    };
    for (what, emit, to) in [
        ("256 MiB in 1 MiB blocks", "./emit 1048576 256", "> out"),
        ("256 MiB in 64 KiB blocks", "./emit 65536 256", "> out"),
        ("256 MiB in 1 MiB blocks, to a pipe", "./emit 1048576 256", "| cat > /dev/null"),
        ("64 MiB in 100-byte lines", "./emit 100 64", "> out"),
    ] {
        let scripts = [
            format!("./rankshim t {emit} {to}"),
            format!("./rankshim --rules watch.toml t {emit} {to}"),
            format!("{emit} | tee log {to}"),
        ];
        let [plain, watched, gnu] = race(9, scripts.map(|script| bench.shell(&script)), reset);
        row(&format!("tee {what}"), plain, "GNU `tee`", gnu);
        row("the same with an output rule", watched, "GNU `tee`", gnu);
    }
}

fn suite(bench: &Bench) {
    let sandbox = &bench.sandbox;
    sandbox.run("--gpus 2 seed true").exits(0);
    let record = sandbox.read("logs/seed.rankshim.json");
    for count in [10_000, 100_000] {
        for name in names(count) {
            sandbox.write(&format!("r{count}/{name}.rankshim.json"), record.replace("seed", &name));
        }
        let report =
            |format| bench.runner(&format!("rankshim --report r{count} --format {format}"));
        let cat = bench.shell(&format!("find r{count} -type f -exec cat {{}} +"));
        let [text, junit, trace, cat] =
            race(3, [report("text"), report("junit"), report("trace"), cat], || ());
        row(
            &format!("report on {count} records, slowest format"),
            text.max(junit).max(trace),
            "`cat` of them",
            cat,
        );
    }
    sandbox.write("rules.toml", many_rules(100));
    for count in [50_000, 500_000] {
        sandbox.write(&format!("n{count}"), names(count).join("\n"));
    }
    for (tool, code) in [("--explain --format json", 0), ("--check-rules", 1)] {
        let runner = |count| {
            bench.exiting(code, &format!("rankshim {tool} --rules rules.toml --tests n{count}"))
        };
        let [small, large] = race(3, [50_000, 500_000].map(runner), || ());
        row(
            &format!("`{tool}`: 100 rules, 50,000 names"),
            small,
            "a tenth of 500,000 names",
            large / 10.0,
        );
    }
    let entries: Vec<_> = names(1000)
        .into_iter()
        .map(|name| serde_json::json!({ "name": name, "kind": "no-op" }))
        .collect();
    sandbox.write(
        "matrix.json",
        serde_json::json!({ "kinds": { "no-op": { "command": NO_OP } }, "tests": entries })
            .to_string(),
    );
    let script = bench.shell(&format!("for n in $(seq 1000); do timeout 600 {NO_OP}; done"));
    let [ours, script] = race(3, [bench.runner("rankshim --matrix matrix.json"), script], || ());
    row("a matrix of 1,000 no-op entries", ours, "a shell loop over `timeout`", script);
}

fn size(bench: &Bench) {
    println!(
        "| stripped binary | {:.2} MB | | |",
        fs::metadata(RANKSHIM).unwrap().len() as f64 / 1e6
    );
    bench
        .sandbox
        .write("watch.toml", "[[rule]]\nfail_on_output = '[Vv]alidation error|mismatch at \\d+'");
    let flood = "/usr/bin/time -f %M ./rankshim --no-banner --rules watch.toml t head -c 1G /dev/zero > /dev/null";
    let kib: f64 = bench.sandbox.sh(flood).exits(0).err.trim().parse().unwrap();
    println!(
        "| peak memory, 1 GiB without a newline and an output rule | {:.1} MB | | |",
        kib * 1024.0 / 1e6
    );
}

/// Two Open MPI jobs at once, as `ctest -j2` starts them.
fn neighbours(bench: &Bench) {
    let busy = "mpirun.openmpi --nooversubscribe -n 1 awk 'BEGIN { for (i = 0; i < 1e8; i++); }'";
    let pair = |a, b| {
        bench.shell(&format!(
            "unset OMPI_MCA_rmaps_base_oversubscribe; {a} {busy} & sleep 0.1; {b} {busy}; wait"
        ))
    };
    let [ours, bare] = race(3, [pair("./rankshim a", "./rankshim b"), pair("", "")], || ());
    row("two busy one-rank Open MPI jobs at once", ours, "no wrapper", bare);
    let failures = |wrapper| {
        let job = format!("{wrapper} mpirun.openmpi -n 1 true >/dev/null 2>&1 || echo failed");
        bench
            .sandbox
            .sh(&format!(
                "for round in $(seq 125); do for n in $(seq 8); do {job} & done; wait; done"
            ))
            .out
            .lines()
            .count()
    };
    println!(
        "| failures among 1,000 `mpirun`s, eight at a time | {} | no wrapper: {} | |",
        failures("./rankshim t$n"),
        failures("")
    );
}

/// Needs `.venv` as `tests/run` leaves it, and installs the other plugins beside it.
fn pytest(bench: &Bench) {
    let sandbox = &bench.sandbox;
    let rivals = format!("{}/rivals", env!("CARGO_TARGET_TMPDIR"));
    for rival in ["mpi-pytest", "pytest-isolate-mpi"] {
        let mut pip = std::process::Command::new(format!("{PROJECT}/.venv/bin/pip"));
        assert!(
            pip.args([
                "install",
                "-qU",
                "--no-deps",
                "--target",
                &format!("{rivals}/{rival}"),
                rival
            ])
            .status()
            .unwrap()
            .success()
        );
    }
    let pytest = |path: &str, arguments: &str| {
        let mut runner = bench.runner(&format!(
            "{PROJECT}/.venv/bin/python -m pytest -p no:cacheprovider {arguments}"
        ));
        runner
            .command
            .env("PYTHONPATH", format!("{rivals}/{path}"))
            .env("MPI4PY_MPIABI", "openmpi");
        runner
    };
    let write_tests = |file: &str, marker: &str, fixtures: &str| {
        let body = "    from mpi4py import MPI\n    assert MPI.COMM_WORLD.allreduce(1) == 2\n";
        let tests = (0..40)
            .map(|number| format!("@pytest.mark.{marker}\ndef test_{number}({fixtures}):\n{body}"));
        sandbox.write(file, format!("import pytest\n{}", tests.collect::<String>()));
    };
    write_tests("test_ours.py", "ranks(2)", "");
    write_tests("test_parallel.py", "parallel(2)", "");
    write_tests("test_isolate.py", "mpi(ranks=2)", "mpi_ranks");
    let ours = || ["test_ours.py", "test_ours.py --rankshim-fresh"].map(|words| pytest("", words));
    let isolate = || pytest("pytest-isolate-mpi", "test_isolate.py");
    // mpi-pytest fails these tests under Open MPI.
    let [warm, fresh] = ours();
    let [warm, fresh, rival] = race(1, [warm, fresh, isolate()], || ());
    row("40 two-rank pytest tests, Open MPI", warm, "pytest-isolate-mpi", rival);
    row("the same with `--rankshim-fresh`", fresh, "pytest-isolate-mpi", rival);
    for name in ["bin/mpiexec", "bin/mpirun"] {
        sandbox.script(name, "exec /usr/bin/mpiexec.mpich \"$@\"");
    }
    sandbox.sh("ln -s /usr/lib/*/libmpich.so.12 bin/libmpi.so.12").exits(0);
    let [warm, fresh] = ours();
    let mut runners = [warm, fresh, pytest("mpi-pytest", "test_parallel.py"), isolate()];
    for Runner { command, .. } in &mut runners {
        command.env("MPI4PY_MPIABI", "mpich").env("LD_LIBRARY_PATH", sandbox.path("bin"));
    }
    let [warm, fresh, parallel, isolate] = race(1, runners, || ());
    let (rival, time) =
        if parallel < isolate { ("mpi-pytest", parallel) } else { ("pytest-isolate-mpi", isolate) };
    row("40 two-rank pytest tests, MPICH", warm, rival, time);
    row("the same with `--rankshim-fresh`", fresh, rival, time);

    sandbox.write("test_one.py", "def test_one(): pass\n");
    let [with, without] =
        race(30, [pytest("", "test_one.py"), pytest("", "test_one.py -p no:rankshim")], || ());
    row("pytest on one test, plugin installed", with, "plugin off", without);
    sandbox.write("rules.toml", many_rules(100) + "[[rule]]\ntest = '*[?7*'\nskip = 'one in ten'");
    sandbox.write(
        "test_many.py",
        "import pytest\n@pytest.mark.parametrize('n', range(50_000))\ndef test_many(n): pass\n",
    );
    let collect = |flags| pytest("", &format!("test_many.py --collect-only -qq {flags}"));
    let [with, without] = race(3, [collect("--rankshim-rules rules.toml"), collect("")], || ());
    row("collecting 50,000 pytest tests under 101 rules", with, "no rules", without);
    sandbox.write(
        "test_plain.py",
        "import pytest\n@pytest.mark.parametrize('n', range(2000))\ndef test_plain(n): pass\n",
    );
    let [isolated, plain] = race(
        3,
        [pytest("", "test_plain.py --rankshim-isolate"), pytest("", "test_plain.py")],
        || (),
    );
    row("2,000 empty tests under `--rankshim-isolate`", isolated, "not isolated", plain);
}
