// What descriptions and settings come to, as the options of the engine's searches.
#ifndef SHARDWISE_API_SETTINGS_H_
#define SHARDWISE_API_SETTINGS_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "api/questions.h"

namespace shardwise {

// `settings` are those of any ability that solves a call.
template <typename Settings>
SolveOptions SolveOptionsFor(const CallDescription& description, const Settings& settings) {
  return {.objective = settings.objective,
          .inplace = description.inplace,
          .to = description.to,
          .strict = settings.strict,
          .no_rule = settings.no_rule,
          .features = description.features | settings.features};
}

// These leave the meshes as they are if `cluster` is null.
absl::Status PutOnCluster(const std::shared_ptr<const Cluster>& cluster, Mesh& mesh);
absl::Status PutOnCluster(const std::shared_ptr<const Cluster>& cluster,
                          ReshardDescription& reshard);

// Gives the graph's mesh the settings' cluster and load factor.
absl::Status SettleMesh(const PlanSettings& settings, Graph& graph);

// Those that say how to search, which need no graph.
PlanOptions SearchOptionsFor(const PlanSettings& settings);

// All of them. In strict mode, a graph with an op that has no rule is an error.
absl::StatusOr<PlanOptions> PlanOptionsFor(const GraphDescription& description,
                                           const PlanSettings& settings);

// Why a plan that does not fit is given all the same.
std::string MisfitText(const Plan& plan, int64_t memory_limit);

}  // namespace shardwise

#endif  // SHARDWISE_API_SETTINGS_H_
