#include "engine/optimise/optimiser.h"

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "tests/optimise/problems.h"

namespace shardwise::optimise {
namespace {

// Optimises, and checks that the result describes its own solution.
Result Solve(const Problem& problem, const Options& options = Untimed()) {
  const absl::StatusOr<Result> result = Optimise(problem, options);
  REQUIRE(result.ok());
  REQUIRE(CheckSolution(problem, result->solution).ok());
  const Evaluation evaluation = Evaluate(problem, result->solution);
  CHECK(result->cost == evaluation.cost);
  CHECK(result->peak_usage == evaluation.peak_usage);
  CHECK(result->feasible == evaluation.feasible);
  CHECK(result->lower_bound <= result->cost);
  CHECK(result->optimal == (result->feasible && result->lower_bound == result->cost));
  return *result;
}

// Returns how many of the problems were feasible.
int CheckAgainstBruteForce(const Recipe& recipe, int problems) {
  int feasible = 0;
  for (int seed = 0; seed < problems; ++seed) {
    CAPTURE(seed);
    const Problem problem = RandomProblem(recipe, seed);
    const Truth truth = BruteForce(problem);
    const Result result = Solve(problem);
    REQUIRE(result.feasible == truth.optimum.has_value());
    if (result.feasible) {
      ++feasible;
      CHECK(result.cost == *truth.optimum);
      CHECK(result.optimal);
    } else if (truth.least_peak.has_value()) {
      CHECK(Evaluate(problem, result.solution).allowed);
      CHECK(result.peak_usage == *truth.least_peak);
    }
  }
  return feasible;
}

// Two nodes that would both like their large strategy, but overlap at time 1.
Problem Pair() {
  return {.nodes = {{.costs = {1, 10}, .usages = {6, 2}, .start = 0, .end = 2},
                    {.costs = {2, 20}, .usages = {5, 3}, .start = 1, .end = 3}},
          .edges = {{.from = 0, .to = 1, .table = 0}},
          .tables = {{0, 100, 200, 400}},
          .usage_limit = 9};
}

std::string Refusal(const Problem& problem, const Options& options = {}) {
  const absl::Status status = Optimise(problem, options).status();
  CHECK(absl::IsInvalidArgument(status));
  return std::string(status.message());
}

TEST_CASE("Evaluate prices tables by row, and memory over half-open intervals") {
  Problem problem = Pair();
  CHECK(Evaluate(problem, {0, 1}).cost == 121);
  CHECK(Evaluate(problem, {1, 0}).cost == 212);
  CHECK(Evaluate(problem, {0, 1}).feasible);
  CHECK(Evaluate(problem, {0, 0}).peak_usage == 11);
  CHECK_FALSE(Evaluate(problem, {0, 0}).feasible);
  problem.nodes[1].start = 2;
  CHECK(Evaluate(problem, {0, 0}).peak_usage == 6);
  problem.nodes[0].end = 0;
  CHECK(Evaluate(problem, {0, 0}).peak_usage == 5);
}

TEST_CASE("A limit moves the optimum") {
  Problem problem = Pair();
  CHECK(Solve(problem).solution == Solution{0, 1});
  problem.usage_limit = 8;
  CHECK(Solve(problem).solution == Solution{1, 0});
  problem.usage_limit.reset();
  CHECK(Solve(problem).solution == Solution{0, 0});
}

TEST_CASE("The empty problem is solved") {
  for (const Problem& problem : {Problem{}, Problem{.usage_limit = 0}}) {
    const Result result = Solve(problem);
    CHECK(result.optimal);
    CHECK(result.cost == 0);
  }
}

TEST_CASE("Small problems are solved exactly") {
  SECTION("without a limit") { CHECK(CheckAgainstBruteForce({}, 200) == 200); }
  SECTION("with a limit") { CHECK(CheckAgainstBruteForce({.limit_percent = 25}, 300) == 300); }
  SECTION("with no room to spare") {
    CHECK(CheckAgainstBruteForce({.limit_percent = 0}, 99) == 99);
  }
  SECTION("with many ties") {
    CHECK(CheckAgainstBruteForce({.max_cost = 1, .max_usage = 2, .limit_percent = 30}, 200) == 200);
  }
  SECTION("with many edges") {
    CHECK(CheckAgainstBruteForce({.nodes = 10, .edges = 45, .limit_percent = 30}, 60) == 60);
  }
  SECTION("with forbidden costs") {
    const int feasible =
        CheckAgainstBruteForce({.forbidden_percent = 25, .limit_percent = 40}, 600);
    CHECK(feasible > 100);
    CHECK(feasible < 500);
  }
  SECTION("when nothing fits") {
    CHECK(CheckAgainstBruteForce({.forbidden_percent = 15, .limit_percent = -50}, 100) < 10);
  }
}

TEST_CASE("When nothing fits, the result is the cheapest solution of smallest peak") {
  Problem problem = Pair();
  problem.usage_limit = 4;
  problem.nodes.push_back({.costs = {50, 7}, .usages = {1, 4}, .start = 5, .end = 6});
  const Result result = Solve(problem);
  CHECK_FALSE(result.feasible);
  CHECK(result.peak_usage == 5);
  CHECK(result.solution == Solution{1, 1, 1});
}

TEST_CASE("A forbidden cost is avoided even when the alternative is dearer") {
  const Problem problem{.nodes = {{.costs = {kForbidden, kForbidden - 1}, .usages = {0, 0}},
                                  {.costs = {0, kForbidden - 1}, .usages = {0, 0}}},
                        .edges = {{.from = 0, .to = 1, .table = 0}},
                        .tables = {{0, 0, kForbidden, kForbidden - 1}}};
  const Result result = Solve(problem);
  CHECK(result.feasible);
  CHECK(result.solution == Solution{1, 1});
}

TEST_CASE("An odd cycle of nodes that must differ is infeasible") {
  const Problem problem{.nodes = std::vector<Node>(3, {.costs = {1, 2}, .usages = {0, 0}}),
                        .edges = {{0, 1, 0}, {1, 2, 0}, {2, 0, 0}},
                        .tables = {{kForbidden, 0, 0, kForbidden}}};
  CHECK_FALSE(Solve(problem).feasible);
}

TEST_CASE("Sums beyond 64 bits are exact, and the bound stays true") {
  const Recipe recipe{.edges = 60,
                      .max_cost = kForbidden - 1,
                      .max_usage = std::numeric_limits<int64_t>::max() / 2,
                      .limit_percent = 20};
  int feasible = 0;
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const Problem problem = RandomProblem(recipe, seed);
    const Truth truth = BruteForce(problem);
    const Result result = Solve(problem);
    REQUIRE(result.feasible == truth.optimum.has_value());
    if (!result.feasible) continue;
    ++feasible;
    CHECK(result.cost > std::numeric_limits<uint64_t>::max());
    CHECK(result.cost == *truth.optimum);
    CHECK(result.lower_bound >= result.cost - (result.cost / 1'000'000));
  }
  CHECK(feasible > 20);
}

TEST_CASE("Costs that round up as doubles do not lift the bound above the optimum") {
  const Problem problem{
      .nodes = {{.costs = {kForbidden - 3, kForbidden - 1}, .usages = {1, 0}, .end = 1}}};
  CHECK(Solve(problem).lower_bound <= kForbidden - 3);
}

TEST_CASE("Progress only improves, and no bound is above the optimum") {
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const Problem problem = RandomProblem(
        {.nodes = 10, .edges = 30, .max_cost = 1'000'000'000'000, .limit_percent = 20}, seed);
    Progress last;
    Options options = Untimed();
    options.on_progress = [&](const Progress& progress) {
      CHECK(progress.lower_bound >= last.lower_bound);
      if (last.cost.has_value()) CHECK(progress.cost.value() <= *last.cost);
      last = progress;
    };
    CHECK(Solve(problem, options).cost == last.cost);
    CHECK(last.lower_bound == BruteForce(problem).optimum);
  }
}

TEST_CASE("A layered problem is brought within the gap, the same way each time") {
  const Problem problem = LayeredProblem(100, 1);
  Options options = Untimed();
  options.relative_gap = 0.01;
  options.seed = 7;
  const Result result = Solve(problem, options);
  CHECK(result.feasible);
  CHECK(result.cost * 100 <= result.lower_bound * 101);
  const Result again = Solve(problem, options);
  CHECK(again.solution == result.solution);
  CHECK(again.lower_bound == result.lower_bound);
}

TEST_CASE("The stop flag ends a search that would not end by itself") {
  const Problem problem = RandomProblem({.nodes = 300, .edges = 3000, .limit_percent = 20}, 1);
  std::atomic<bool> stop = false;
  int reports = 0;
  Options options = Untimed();
  options.should_stop = [&] { return stop.load(); };
  options.on_progress = [&](const Progress&) { stop = ++reports >= 5; };
  const Result result = Solve(problem, options);
  CHECK(result.feasible);
  CHECK_FALSE(result.optimal);
}

TEST_CASE("The result is never worse than a start, even with no time") {
  const Problem problem = LayeredProblem(10, 2);
  Options options = Untimed();
  options.relative_gap = 0.05;
  const Result good = Solve(problem, options);
  options.time_limit_seconds = 0;
  CHECK(Solve(problem, options).cost > good.cost);
  options.starts = {Solution(problem.nodes.size()), good.solution};
  CHECK(Solve(problem, options).solution == good.solution);
}

TEST_CASE("Malformed problems are refused") {
  Problem problem = Pair();
  std::string expected;
  SECTION("no strategy") {
    problem.nodes[1] = {};
    expected = "node 1: expected at least one strategy, found none";
  }
  SECTION("too few usages") {
    problem.nodes[0].usages.pop_back();
    expected = "node 0: expected 2 usages, one for each cost, found 1";
  }
  SECTION("negative cost") {
    problem.nodes[0].costs[1] = -1;
    expected = "node 0: expected costs of 0 or more, found -1";
  }
  SECTION("negative usage") {
    problem.nodes[0].usages[1] = -2;
    expected = "node 0: expected usages of 0 or more, found -2";
  }
  SECTION("no such node") {
    problem.edges[0].to = 2;
    expected = "edge 0: expected a node in [0, 2), found 2";
  }
  SECTION("no such table") {
    problem.edges[0].table = -1;
    expected = "edge 0: expected a table in [0, 1), found -1";
  }
  SECTION("table of the wrong size") {
    problem.tables[0].pop_back();
    expected = "edge 0: expected 2 x 2 costs for nodes 0 and 1, found 3";
  }
  SECTION("negative table") {
    problem.tables[0][2] = -3;
    expected = "table 0: expected costs of 0 or more, found -3";
  }
  SECTION("negative limit") {
    problem.usage_limit = -1;
    expected = "usage limit: expected 0 or more, found -1";
  }
  CHECK(Refusal(problem) == expected);
}

TEST_CASE("Malformed options are refused") {
  CHECK(Refusal(Pair(), {.threads = 0}) == "threads: expected 1 to 1024, found 0");
  CHECK(Refusal(Pair(), {.time_limit_seconds = std::nan("")}) ==
        "time limit: expected 0 seconds or more, found nan");
  CHECK(Refusal(Pair(), {.relative_gap = -1}) ==
        "relative gap: expected a finite number, 0 or more, found -1");
  CHECK(Refusal(Pair(), {.starts = {{0}}}) ==
        "solution: expected 2 strategies, one for each node, found 1");
  CHECK(Refusal(Pair(), {.starts = {{0, 2}}}) ==
        "solution: expected a strategy in [0, 2) for node 1, found 2");
}

TEST_CASE("cases close the gap that prices leave, on more nodes than can be enumerated") {
  // Prices alone take one and a half of the three large items, of which one fits.
  constexpr int kLimit = 3000;
  Problem problem = {.usage_limit = kLimit};
  for (int i = 0; i < 1100; ++i) {
    const int64_t size = i < 3 ? 2000 : 1 + (i % 3);
    problem.nodes.push_back({{i < 3 ? 200'000 + i : size + (i % 7), 0}, {0, size}, 0, 1});
  }
  std::vector<int64_t> saved(kLimit + 1);
  int64_t total = 0;
  for (const Node& node : problem.nodes) {
    total += node.costs[0];
    for (int64_t room = kLimit; room >= node.usages[1]; --room) {
      saved[room] = std::max(saved[room], saved[room - node.usages[1]] + node.costs[0]);
    }
  }
  const int64_t optimum = total - saved[kLimit];
  Options options = Untimed();
  options.relative_gap = 0.01;
  int steps = 0;
  options.should_stop = [&] { return ++steps > 3'000'000; };
  const Result result = Solve(problem, options);
  CHECK(result.lower_bound <= optimum);
  CHECK(result.lower_bound >= optimum - optimum / 100);
  CHECK(result.cost >= optimum);
}

// Stops after so much work, or at a solution that costs at most `enough`.
Result SolveWithin(const Problem& problem, int64_t checks, int64_t enough) {
  Options options = Untimed();
  options.on_progress = [&](const Progress& progress) {
    if (progress.cost.has_value() && *progress.cost <= enough) checks = 0;
  };
  options.should_stop = [&] { return --checks < 0; };
  return Solve(problem, options);
}

TEST_CASE("A layout too large for all the nodes goes to a stretch of them") {
  // There is room for 900 nodes to save 10 each, and a change of layout costs 5,000.
  constexpr int kNodes = 3000;
  Problem problem{.tables = {{0, 5000, 5000, 0}}, .usage_limit = 900 * 10};
  for (int i = 0; i < kNodes; ++i) {
    problem.nodes.push_back({.costs = {100, 90}, .usages = {0, 10}, .end = 1});
    if (i > 0) problem.edges.push_back({.from = i - 1, .to = i});
  }
  constexpr int64_t kOptimum = (100 * kNodes) - (900 * 10) + 5000;
  const Result result = SolveWithin(problem, 2'000'000, kOptimum + 100);
  CHECK(result.cost <= kOptimum + 100);
  CHECK(result.lower_bound <= kOptimum);
}

TEST_CASE("Each moment gets its own price, however far apart they are") {
  // At each moment, half of 500 nodes must pay to free their memory.
  Problem problem{.usage_limit = 250 * 7};
  int64_t optimum = 0;
  for (int64_t moment = 0, worth = 1000; moment < 3; ++moment, worth *= 10) {
    for (int i = 0; i < 500; ++i) {
      problem.nodes.push_back(
          {.costs = {0, worth + i}, .usages = {7, 0}, .start = moment, .end = moment + 1});
      if (i < 250) optimum += worth + i;
    }
  }
  const Result result = SolveWithin(problem, 200'000, 0);
  CHECK(result.lower_bound <= optimum);
  CHECK(result.lower_bound >= optimum - (optimum / 10'000));
}

}  // namespace
}  // namespace shardwise::optimise
