//! What a watcher in front of each rank costs.

use crate::bench::{Bench, NO_OP};
use crate::race::sprint;

pub fn run(bench: &Bench) {
    // Unlike Open MPI, Hydra starts a job fast enough for a millisecond to show.
    for (ranks, rounds) in [(2, 300), (8, 200), (64, 60)] {
        let runners = ["", "--no-watch-ranks"].map(|flag| {
            let mut runner = bench
                .runner(&format!("rankshim {flag} --gpus 0 t mpirun.mpich -n {ranks} {NO_OP}"));
            // Hydra can die of SIGPIPE if its input is at its end and the job is short.
            let (input, open_end) = std::io::pipe().unwrap();
            runner.command.stdin(input);
            std::mem::forget(open_end);
            runner
        });
        // Hydra spins as ranks exit, which costs a job a whole scheduler tick about every other time.
        let [watched, unwatched] = sprint(rounds, runners);
        let each = (watched - unwatched) / f64::from(ranks);
        println!(
            "| watching each of {ranks} ranks | {each:.2} ms | the job unwatched: {unwatched:.1} ms | |"
        );
    }
    let of_watcher =
        "sleep 0.2; grep -h -e VmHWM -e ^Private_Dirty /proc/$PPID/status /proc/$PPID/smaps_rollup";
    let sizes = bench
        .sandbox
        .sh(&format!("./rankshim t mpirun.mpich -n 1 sh -c '{of_watcher}'"))
        .exits(0)
        .out;
    let megabytes =
        |line: &str| line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6;
    let [resident, own] = sizes.lines().map(megabytes).collect::<Vec<_>>()[..] else {
        panic!("{sizes}")
    };
    println!("| a watcher's peak memory | {resident:.2} MB, of which {own:.2} MB is its own | | |");
}
