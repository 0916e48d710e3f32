// Seeded problems for the optimiser's tests, and their answers by exhaustion.

#ifndef SHARDWISE_TESTS_OPTIMISE_PROBLEMS_H_
#define SHARDWISE_TESTS_OPTIMISE_PROBLEMS_H_

#include <cstdint>
#include <optional>

#include "engine/optimise/optimiser.h"
#include "engine/optimise/problem.h"

namespace shardwise::optimise {

struct Recipe {
  int nodes = 8;
  int edges = 14;
  int max_strategies = 4;
  int64_t max_cost = 30;
  int64_t max_usage = 20;
  int forbidden_percent = 0;
  // The limit, from the smallest peak (0) to the largest (100).
  std::optional<int> limit_percent;
};

// Has parallel edges, loops, shared tables and empty intervals, as chance will have it.
Problem RandomProblem(const Recipe& recipe, uint64_t seed);

// Like a model's graph: a forward chain with skip edges, a backward chain tied to it, activations
// that live from the one to the other, shared tables, and a limit that binds.
Problem LayeredProblem(int layers, uint64_t seed);

struct Truth {
  std::optional<absl::int128> optimum;     // Of the feasible solutions.
  std::optional<absl::int128> least_peak;  // Of the allowed ones.
};

Truth BruteForce(const Problem& problem);

// Options under which only the gap or the stop flag ends the search.
Options Untimed();

}  // namespace shardwise::optimise

#endif  // SHARDWISE_TESTS_OPTIMISE_PROBLEMS_H_
