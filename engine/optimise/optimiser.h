// An anytime optimiser for the problem stated in problem.h: the cheapest strategies for the nodes
// of a graph with pairwise costs, under a limit on the memory in use at any time.

#ifndef SHARDWISE_ENGINE_OPTIMISE_OPTIMISER_H_
#define SHARDWISE_ENGINE_OPTIMISE_OPTIMISER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"
#include "engine/optimise/problem.h"

namespace shardwise::optimise {

struct Progress {
  double elapsed_seconds = 0;
  std::optional<absl::int128> cost;  // Of the best feasible solution, once there is one.
  absl::int128 lower_bound = 0;
  const Solution* solution = nullptr;  // That solution, if it is new. Good only during the call.
};

struct Options {
  double time_limit_seconds = 10;  // May be infinite.
  int threads = 1;
  // On one thread, a search that ends before its time limit depends on nothing but the seed.
  uint64_t seed = 0;
  // The search ends once cost - lower_bound <= relative_gap * lower_bound.
  double relative_gap = 0;
  // The search ends soon after this says so. It is asked often, from any of the threads.
  std::function<bool()> should_stop;
  // Called when the cost or the bound improves: from any of the threads, but one call at a time.
  std::function<void(const Progress&)> on_progress;
  // The result is never worse than any of these.
  std::vector<Solution> starts;
};

struct Result {
  // The cheapest feasible solution found or, failing that, the allowed one of smallest peak.
  Solution solution;
  absl::int128 cost = 0;
  absl::int128 lower_bound = 0;  // No feasible solution costs less. Never above `cost`.
  absl::int128 peak_usage = 0;
  bool feasible = false;
  bool optimal = false;  // Feasible, and `cost` equals `lower_bound`.
};

// Searches until the gap closes, the time is up or the stop flag is set, and returns the best
// solution so far. Fails, with InvalidArgument, only on a malformed problem or options.
absl::StatusOr<Result> Optimise(const Problem& problem, const Options& options = {});

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_OPTIMISER_H_
