//! The binary's size and peak memory.

use std::fs;

use crate::bench::Bench;
use crate::support::RANKSHIM;

pub fn run(bench: &Bench) {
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
