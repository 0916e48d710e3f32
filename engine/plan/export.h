// A graph's planning problem, for another solver.
#ifndef SHARDWISE_ENGINE_PLAN_EXPORT_H_
#define SHARDWISE_ENGINE_PLAN_EXPORT_H_

#include "absl/status/statusor.h"
#include "engine/op/registry.h"
#include "engine/optimise/problem.h"
#include "engine/plan/graph.h"
#include "engine/plan/options.h"

namespace shardwise {

// The whole problem that PlanGraph solves. Its costs are in proportion to the objective.
absl::StatusOr<optimise::Problem> ProblemOf(const Registry& registry, const Graph& graph,
                                            const PlanOptions& options = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_EXPORT_H_
