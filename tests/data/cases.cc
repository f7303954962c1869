// A GoogleTest program with a case of each kind; a filter picks some. It is on MPI if built with
// -DON_RANKS, and then rank 1 is the one that goes wrong. Like many such programs, it prints and
// returns its result on rank 0 alone. TROUBLE names a place outside the cases to go wrong in.
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <string>

static int rank;
static const char *program;
#ifdef ON_RANKS
#define OMPI_SKIP_MPICXX
#include <mpi.h>
static bool is_odd_one() { return rank == 1; }
static void meet() { MPI_Barrier(MPI_COMM_WORLD); }
static void abort_job() { MPI_Abort(MPI_COMM_WORLD, 0); }
#else
static bool is_odd_one() { return true; }
static void meet() {}
static void abort_job() { _exit(9); }
#endif

static bool has_trouble(const std::string &place) {
  const char *trouble = getenv("TROUBLE");
  return trouble && place == trouble && is_odd_one();
}

static bool is_first_time(const char *file) {
  return !std::ifstream(file) && std::ofstream(file);
}

static testing::AssertionResult in_own_words(const char *, bool holds) {
  return holds ? testing::AssertionSuccess() : testing::AssertionFailure() << "no device";
}

TEST(Kinds, Passes) { meet(); SUCCEED(); }
TEST(Kinds, FailsOnAll) { EXPECT_EQ(1 + 1, 3) << "50% & more"; }
TEST(Kinds, SkipsOnAll) { GTEST_SKIP() << "no device"; }
TEST(Kinds, FailsInOwnWords) { EXPECT_PRED_FORMAT1(in_own_words, !is_odd_one()); }
TEST(Kinds, FailsOnOne) { EXPECT_FALSE(is_odd_one()); meet(); }
TEST(Kinds, SkipsOnOne) { if (is_odd_one()) GTEST_SKIP() << "Failed to find a peer"; }
TEST(Kinds, SkipsAndFails) { if (!is_odd_one()) GTEST_SKIP(); FAIL() << "wrong sum"; }
TEST(Kinds, Crashes) { meet(); if (is_odd_one()) raise(SIGSEGV); meet(); }
TEST(Kinds, ExitsEarly) { meet(); if (is_odd_one()) exit(0); meet(); }
TEST(Kinds, Aborts) { meet(); if (is_odd_one()) abort_job(); meet(); }
TEST(Kinds, LeavesOthersStuck) { ASSERT_FALSE(is_odd_one()); pause(); }
TEST(Kinds, Hangs) { if (is_odd_one()) pause(); meet(); }
TEST(Kinds, Throws) { throw std::runtime_error("no memory"); }
TEST(Kinds, PassesAfterAll) { meet(); }
TEST(Kinds, DISABLED_Old) { FAIL(); }

TEST(Moody, FailsOnce) { EXPECT_FALSE(is_odd_one() && is_first_time("failed")); }
TEST(Moody, CrashesOnce) { if (is_odd_one() && is_first_time("crashed")) abort(); meet(); }

TEST(Spelling, Größe) {}

TEST(Child, Dies) {
  for (const char *style : {"fast", "threadsafe"}) {
    GTEST_FLAG_SET(death_test_style, style);
    EXPECT_DEATH(abort(), "");
  }
}
TEST(Child, RunsThisProgram) {
  EXPECT_NE(system((std::string(program) + " --gtest_filter=Kinds.FailsOnAll").c_str()), 0);
}

struct Shared : testing::Test {
  static void SetUpTestSuite() {
    if (has_trouble("set-up crash")) abort();
    ASSERT_FALSE(has_trouble("set-up"));
  }
  static void TearDownTestSuite() { EXPECT_PRED_FORMAT1(in_own_words, !has_trouble("tear-down")); }
};
TEST_F(Shared, First) {}
TEST_F(Shared, Second) {}

struct Devices : testing::Environment {
  void SetUp() override {
    if (has_trouble("no device")) GTEST_SKIP() << "no device at all";
    if (has_trouble("stale lock") && !is_first_time("lock")) GTEST_SKIP() << "the device is locked";
  }
};

struct Sized : testing::TestWithParam<int> {};
TEST_P(Sized, Fits) { if (GetParam() == 2 && has_trouble("size 2")) abort(); }
INSTANTIATE_TEST_SUITE_P(Few, Sized, testing::Range(0, 8));

int main(int argc, char **argv) {
  program = argv[0];
#ifdef ON_RANKS
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
  testing::InitGoogleTest(&argc, argv);
  std::ofstream("starts", std::ios::app) << (rank == 0 ? "x" : "");
  if (has_trouble("start")) abort();
  if (getenv("OWN_FILTER")) GTEST_FLAG_SET(filter, getenv("OWN_FILTER"));
  testing::AddGlobalTestEnvironment(new Devices);
  auto &listeners = testing::UnitTest::GetInstance()->listeners();
  if (rank > 0) delete listeners.Release(listeners.default_result_printer());
  int result = RUN_ALL_TESTS();
#ifdef ON_RANKS
  MPI_Finalize();
#endif
  if (has_trouble("exit")) abort();
  return rank == 0 ? result : 0;
}
