// Shrinks a problem without changing its optimum. It removes values that are forbidden, too large
// or dominated, merges parallel edges, dissolves edges that couple nothing, and folds a variable
// into a neighbour that determines it.

#ifndef SHARDWISE_ENGINE_OPTIMISE_REDUCE_H_
#define SHARDWISE_ENGINE_OPTIMISE_REDUCE_H_

#include <cstdint>
#include <optional>

#include "engine/optimise/network.h"
#include "engine/optimise/problem.h"

namespace shardwise::optimise {

// What to make of a problem.
struct Goal {
  std::optional<int64_t> usage_limit;  // In place of the problem's own.
  bool ignore_costs = false;           // Treat every allowed cost as zero.
};

// The reduced network; or nothing, if no solution is feasible or the work was stopped.
std::optional<Network> Reduce(const Problem& problem, const Goal& goal,
                              const ShouldStop& should_stop);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_REDUCE_H_
