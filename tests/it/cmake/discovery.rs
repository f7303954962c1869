//! GoogleTest cases as CTest tests on ranks.

use super::{build, results, with_each_cmake};

const UNIT: &str = r#"
#include <gtest/gtest.h>
#include <unistd.h>
static int number(const char *name) { return atoi(getenv(name)); }
TEST(Halo, Fails) { if (number("OMPI_COMM_WORLD_RANK") == 1) GTEST_SKIP(); FAIL(); }
TEST(Halo, Hangs) { if (number("OMPI_COMM_WORLD_RANK") == 1) GTEST_SKIP(); pause(); }
TEST(Halo, Skips) { if (number("OMPI_COMM_WORLD_RANK") == 1) GTEST_SKIP(); }
TEST(Halo, OnTwo) { EXPECT_EQ(number("OMPI_COMM_WORLD_SIZE"), 2); }
"#;

#[test]
fn each_case_runs_on_each_count_and_one_ranks_skip_hides_nothing() {
    with_each_cmake(|sandbox, _| {
        sandbox.write("unit.cc", UNIT);
        build(
            &sandbox,
            "CXX",
            "set(MPIEXEC_EXECUTABLE mpiexec.openmpi)
             set(MPIEXEC_NUMPROC_FLAG -n)
             set(MPIEXEC_POSTFLAGS --after)
             set(CMAKE_TEST_LAUNCHER ${RANKSHIM_EXECUTABLE} --)
             add_executable(unit unit.cc)
             target_link_libraries(unit gtest gtest_main)
             rankshim_discover_tests(unit RANKS 2 3 TEST_FILTER -*Hangs)
             rankshim_discover_tests(unit RANKS 2 TEST_FILTER *Hangs TEST_PREFIX slow.
                                     DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 5 LABELS slow)
             rankshim_add_test(NAME all RANKS 2 GTEST COMMAND unit --gtest_filter=-*Hangs)
             add_test(plain true)",
        );
        let shown = results(&sandbox.sh("ctest --test-dir build -j4"));
        let expected = [
            ("Halo.Fails.n2", "Failed", "failed"),
            ("Halo.Fails.n3", "Failed", "failed"),
            ("Halo.Skips.n2", "Skipped", "skipped"),
            ("Halo.Skips.n3", "Skipped", "skipped"),
            ("Halo.OnTwo.n2", "Passed", "passed"),
            ("Halo.OnTwo.n3", "Failed", "failed"),
            ("slow.Halo.Hangs.n2", "Failed", "timeout"),
        ];
        assert_eq!(shown.len(), expected.len() + 2, "{shown:#?}");
        for (name, result, verdict) in expected {
            let recorded = sandbox.verdict(&format!("build/{name}"));
            assert_eq!((&*shown[name], &*recorded), (result, verdict), "{name}");
        }
        assert_eq!(sandbox.record("build/all")["reason"], "1 of 3 cases failed");
        let log = sandbox.read("build/Halo.OnTwo.n2.log");
        assert!(log.contains("/unit --after --gtest_filter=Halo.OnTwo"), "{log}");
        assert!(
            log.starts_with("# mpiexec.openmpi -n 2 /") && !sandbox.has("build/plain.log"),
            "{log}"
        );
        sandbox.sh("ctest --test-dir build -N -L slow").prints("Total Tests: 1");
    });
}

#[test]
fn an_argument_that_is_not_understood_is_an_error() {
    with_each_cmake(|sandbox, _| {
        build(&sandbox, "NONE", "");
        let start = sandbox.read("CMakeLists.txt");
        for (arguments, cause) in [
            ("RANK 2", "unknown arguments: RANK;2"),
            ("RANKS", "no value for RANKS"),
            ("RANKS 2", "RANKS needs MPIEXEC_EXECUTABLE"),
            ("RANKS two", "not 'two'"),
        ] {
            sandbox.write(
                "CMakeLists.txt",
                format!("{start}rankshim_discover_tests(unit {arguments})"),
            );
            sandbox.sh("cmake -B build").exits(1).says(cause);
        }
    });
}
