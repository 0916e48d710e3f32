// Proves a plan by running its graph on a simulated mesh, beside the unsharded run.
#ifndef SHARDWISE_ENGINE_PLAN_SIMULATE_H_
#define SHARDWISE_ENGINE_PLAN_SIMULATE_H_

#include "absl/status/statusor.h"
#include "engine/plan/plan.h"
#include "engine/sim/executor.h"
#include "engine/sim/report.h"

namespace shardwise {

// NotChecked if the graph is past the simulator's limits, which needs no plan to tell.
absl::Status CheckSimulable(Runtime runtime, const Graph& graph);

// Every output, and every input that is written in place, must equal the unsharded run's and lie as
// the plan says. The hints of `options` go by the index of the graph's input.
absl::StatusOr<Report> ValidatePlan(Runtime runtime, const Graph& graph, const Plan& plan,
                                    const SimOptions& options = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_SIMULATE_H_
