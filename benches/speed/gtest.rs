//! GoogleTest programs with many small cases.

use crate::bench::{Bench, row};
use crate::race::race;

/// The count comes from a variable, so that one build serves every size.
const PROGRAM: &str = r#"
#include <gtest/gtest.h>
#include <mpi.h>
static bool has_ranks = getenv("OMPI_COMM_WORLD_RANK");
struct Halo : testing::TestWithParam<int> {};
TEST_P(Halo, Meets) { if (has_ranks) MPI_Barrier(MPI_COMM_WORLD); }
INSTANTIATE_TEST_SUITE_P(All, Halo, testing::Range(0, atoi(getenv("CASES"))));
int main(int argc, char **argv) {
  if (has_ranks) MPI_Init(&argc, &argv);
  testing::InitGoogleTest(&argc, argv);
  int result = RUN_ALL_TESTS();
  if (has_ranks) MPI_Finalize();
  return result;
}
"#;

pub fn run(bench: &Bench) {
    bench.sandbox.write("unit.cc", PROGRAM);
    bench.sandbox.sh("mpicxx.openmpi -O1 -o unit unit.cc -lgtest").exits(0);
    let with = |cases: u32, line: &str| bench.runner(&format!("/usr/bin/env CASES={cases} {line}"));

    let job = "mpirun.openmpi -n 2 ./unit";
    let one_case = format!("{job} --gtest_filter=*/0");
    let runners = [&format!("./rankshim --gtest t {job}"), job, &one_case].map(|it| with(200, it));
    let [ours, bare, each] = race(21, runners, || ());
    row("200 two-rank GoogleTest cases", ours, "one bare launch", bare);
    row("the same", ours, "200 times the launch of one", 200.0 * each);

    for cases in [2_500, 25_000] {
        let measured = "./rankshim --gtest t ./unit";
        let clear = || drop(std::fs::remove_dir_all(bench.sandbox.path("logs")));
        let [ours, bare] = race(3, [measured, "./unit"].map(|it| with(cases, it)), clear);
        let each = (ours - bare) / f64::from(cases);
        row(&format!("{cases} serial cases, {each:.3} ms more each"), ours, "bare", bare);
    }
}
