//! What the sections share: a suite to run, and the table's rows.

use std::fmt::Write;

use crate::race::{Runner, sprint};
use crate::support::fixtures::probe_output;
use crate::support::{RANKSHIM, Sandbox};

pub const NO_OP: &str = "suite/rocshmem_functional_tests";
pub const ARGUMENTS: &str = "-a 2 -w 1 -z 1 -s 1048576 -localbuftype heap";
pub const SPRINT_ROUNDS: usize = 300;

pub struct Bench<'a> {
    pub sandbox: Sandbox,
    pub baseline: &'a [u8],
}

impl<'a> Bench<'a> {
    /// A suite on this fixture: a static no-op, a probe beside it, and the baseline as `./baseline`.
    pub fn on(machine: &str, baseline: &'a [u8]) -> Self {
        let mut sandbox = Sandbox::on(machine);
        sandbox.set("LOG_DIR", "logs");
        sandbox.write("baseline", baseline);
        let rows = format!("{:?}", probe_output(&["ro"]));
        sandbox.write(
            "info.c",
            format!("#include <stdio.h>\nint main() {{ fputs({rows}, stdout); }}"),
        );
        sandbox.write("no_op.c", "int main() {}");
        // Installed, since a file fresh from the linker maps more slowly than one that was copied.
        let steps = [
            &format!("install {RANKSHIM} rankshim"),
            &format!("cc -static -o no_op no_op.c && install -D no_op {NO_OP}"),
            "cc -o suite/rocshmem_info info.c",
            "chmod +x baseline",
        ];
        sandbox.sh(&steps.join(" && ")).exits(0);
        Self { sandbox, baseline }
    }

    pub fn exiting(&self, expected_code: i32, line: &str) -> Runner {
        let words = shlex::split(line).unwrap();
        let mut command = self.sandbox.command(self.sandbox.path(&words[0]));
        // Sharing a log would make each wrapper pay for the disk work that the other left.
        command
            .args(&words[1..])
            .env("LOG_DIR", if words[0] == "baseline" { "baseline_logs" } else { "logs" });
        Runner { command, expected_code }
    }

    /// The first word is a path.
    pub fn runner(&self, line: &str) -> Runner {
        self.exiting(0, line)
    }

    pub fn shell(&self, script: &str) -> Runner {
        self.runner(&format!("/bin/sh -c {}", shlex::try_quote(script).unwrap()))
    }

    /// What each prefix adds to the no-op test, in milliseconds.
    pub fn overheads(&self, prefixes: [&str; 3]) -> [f64; 3] {
        let [first, second, third] = prefixes;
        let runners = ["", first, second, third]
            .map(|prefix| self.runner(&format!("{prefix} {NO_OP} {ARGUMENTS}")));
        let [bare, wrapped @ ..] = sprint(SPRINT_ROUNDS, runners);
        wrapped.map(|time| time - bare)
    }

    /// The overheads of rankshim, the baseline and GNU timeout.
    pub fn wrappers(&self, flags: &str, name: &str) -> [f64; 3] {
        self.overheads([
            &format!("rankshim {flags} {name}"),
            &format!("baseline {name}"),
            "/usr/bin/timeout 300",
        ])
    }

    pub fn ctest(&self, jobs: usize, wrapper: &str, names: &[String], command: &str) -> Runner {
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

pub fn row(work: &str, ours: f64, other: &str, theirs: f64) {
    let time = |ms: f64| match ms {
        ..10.0 => format!("{ms:.2} ms"),
        ..1000.0 => format!("{ms:.0} ms"),
        _ => format!("{:.2} s", ms / 1e3),
    };
    println!("| {work} | {} | {other}: {} | {:.1} |", time(ours), time(theirs), theirs / ours);
}

pub fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("put{number}_n2_w1_z64")).collect()
}

/// A mix of what people write: lists of globs, conditions, and one regex in ten.
pub fn many_rules(count: usize) -> String {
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
