//! Copying heavy output.

use std::fs;

use crate::bench::{Bench, row};
use crate::race::race;

pub fn run(bench: &Bench) {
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
