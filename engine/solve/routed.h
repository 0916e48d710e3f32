// The mesh on which a decision with ragged pieces has its programs.
#ifndef SHARDWISE_ENGINE_SOLVE_ROUTED_H_
#define SHARDWISE_ENGINE_SOLVE_ROUTED_H_

#include "absl/status/statusor.h"
#include "engine/layout/token_routing.h"
#include "engine/solve/solve.h"

namespace shardwise {

// Whether any tensor is ragged at any time.
bool IsRagged(const Decision& decision);
bool IsRagged(const ReshardPlan& plan);

absl::StatusOr<RaggedRows> RaggedRowsOf(const Decision& decision);
absl::StatusOr<RaggedRows> RaggedRowsOf(const TensorSpec& tensor, const ReshardPlan& plan);

// Refuses a mesh that lacks the routing of the decision's ragged pieces.
absl::Status CheckRouted(const Decision& decision, const Mesh& mesh);

// `mesh`, if its routing fits the ragged pieces. If it has none, it gets a balanced one, whose
// programs show what is priced and fit no other data.
absl::StatusOr<Mesh> Routed(const Mesh& mesh, const Decision& decision);
absl::StatusOr<Mesh> Routed(const Mesh& mesh, const TensorSpec& tensor, const ReshardPlan& plan);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_ROUTED_H_
