// How long a rank computes: as long as its arithmetic or its memory traffic takes, whichever is
// longer. Views take no time.
#ifndef SHARDWISE_ENGINE_PLAN_ROOFLINE_H_
#define SHARDWISE_ENGINE_PLAN_ROOFLINE_H_

#include "absl/status/statusor.h"
#include "engine/op/program.h"
#include "engine/plan/options.h"

namespace shardwise {

// The seconds of the first rank, whose pieces are the largest. A rewrite counts step by step.
absl::StatusOr<double> ComputeSeconds(const Registry& registry, const Call& call,
                                      const Strategy& strategy, const Mesh& mesh,
                                      const Device& device);

// The bytes of the largest piece.
int64_t PieceBytes(const TensorSpec& tensor, Layout layout, const Mesh& mesh);

// That of the first rank, whose pieces are the largest. Its collectives list no messages.
absl::StatusOr<Program> PricedProgram(const Registry& registry, const Call& call,
                                      const Strategy& strategy, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_ROOFLINE_H_
