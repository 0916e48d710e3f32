// Reshards on a simulated mesh.
#ifndef SHARDWISE_ENGINE_SIM_COLLECTIVES_H_
#define SHARDWISE_ENGINE_SIM_COLLECTIVES_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "engine/reshard/reshard.h"
#include "engine/sim/distributed.h"

namespace shardwise {

// Refuses a step that its collective cannot take, or that does not start where `tensor` is.
absl::Status CheckStep(const Step& step, const TensorSpec& tensor, const Mesh& mesh);

// Runs `step`, within each group of ranks that differ only along its axes, and returns the bytes
// that the busiest rank sent. On even pieces those are Step::cost.bytes. The tensor gets new
// storage. A step that its collective cannot take is an error, and changes nothing.
absl::StatusOr<int64_t> RunStep(const Step& step, const Mesh& mesh, DistributedTensor& tensor);

// Runs each step, and returns the sum of their bytes.
absl::StatusOr<int64_t> RunReshard(const ReshardPlan& plan, const Mesh& mesh,
                                   DistributedTensor& tensor);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_COLLECTIVES_H_
