#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <thread>

#include "engine/optimise/optimiser.h"
#include "tests/optimise/problems.h"

namespace shardwise::optimise {
namespace {

Options OnFourThreads() {
  Options options = Untimed();
  options.threads = 4;
  return options;
}

TEST_CASE("Several threads find the optimum") {
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const Problem problem = RandomProblem({.edges = 24, .limit_percent = 25}, seed);
    const absl::StatusOr<Result> result = Optimise(problem, OnFourThreads());
    REQUIRE(result.ok());
    CHECK(result->optimal);
    CHECK(result->cost == BruteForce(problem).optimum);
  }
}

TEST_CASE("Several threads report one at a time") {
  Options options = OnFourThreads();
  options.relative_gap = 0.01;
  Progress last;  // Unguarded, so that the thread sanitizer sees any overlap.
  options.on_progress = [&](const Progress& progress) { last = progress; };
  const absl::StatusOr<Result> result = Optimise(LayeredProblem(40, 3), options);
  REQUIRE(result.ok());
  CHECK(result->feasible);
  CHECK(result->cost == last.cost);
  CHECK(result->cost * 100 <= result->lower_bound * 101);
}

TEST_CASE("Another thread can stop the search") {
  const Problem problem = RandomProblem({.nodes = 300, .edges = 3000, .limit_percent = 20}, 1);
  std::atomic<bool> searching = false;
  std::atomic<bool> stop = false;
  Options options = OnFourThreads();
  options.should_stop = [&] { return stop.load(); };
  options.on_progress = [&](const Progress& progress) {
    if (progress.lower_bound > 0) searching = true;
    searching.notify_one();
  };
  const std::jthread stopper([&] {
    searching.wait(false);
    stop = true;
  });
  const absl::StatusOr<Result> result = Optimise(problem, options);
  REQUIRE(result.ok());
  CHECK(result->feasible);
  CHECK_FALSE(result->optimal);
}

}  // namespace
}  // namespace shardwise::optimise
