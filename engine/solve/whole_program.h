// One rank's program for all of a decision: the reshards before, the op, and the reshards after.
// An executor only interprets it, and decides nothing.
#ifndef SHARDWISE_ENGINE_SOLVE_WHOLE_PROGRAM_H_
#define SHARDWISE_ENGINE_SOLVE_WHOLE_PROGRAM_H_

#include "absl/status/statusor.h"
#include "engine/solve/solve.h"

namespace shardwise {

// Its inputs are the rank's pieces as they come, and its results lie in their final layouts.
// Ragged pieces need a mesh with their routing; see routed.h.
absl::StatusOr<Program> WholeProgramAt(const Registry& registry, const Decision& decision,
                                       const Mesh& mesh, const Coordinate& coordinate);

// The same for a reshard alone, with one input and one result.
absl::StatusOr<Program> WholeProgramAt(const TensorSpec& tensor, const ReshardPlan& plan,
                                       const Mesh& mesh, const Coordinate& coordinate);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_WHOLE_PROGRAM_H_
