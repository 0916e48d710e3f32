// Plans a graph on each sensible mesh of a cluster.
//
// The first axis, which a graph's batch is split on, takes the ranks that the last leaves. The last
// takes a part of a host, a whole one, or two or four. Any axes between have one rank.
#ifndef SHARDWISE_ENGINE_PLAN_MESHES_H_
#define SHARDWISE_ENGINE_PLAN_MESHES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/plan.h"

namespace shardwise {

struct MeshTotals {
  Mesh mesh;
  Totals totals;
};

// Leaves the best mesh in `graph`, and all that were tried in `tried`, the best first. They have
// all the cluster's ranks or, if it does not say how many those are, as many as the graph's own
// mesh. The options' limits on time and work are for all of them together.
absl::StatusOr<Plan> PlanOnBestMesh(const Registry& registry, Graph& graph,
                                    const PlanOptions& options, std::vector<MeshTotals>& tried);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_MESHES_H_
