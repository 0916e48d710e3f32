// Proves a reshard between meshes by running it on the simulated ranks of both.
#ifndef SHARDWISE_ENGINE_TRANSFER_SIMULATE_H_
#define SHARDWISE_ENGINE_TRANSFER_SIMULATE_H_

#include "absl/status/statusor.h"
#include "engine/sim/report.h"
#include "engine/transfer/transfer.h"

namespace shardwise {

// Runs what PlanTransfer gives. It must keep the value, and its exchange must send just its price.
absl::StatusOr<Report> ValidateTransfer(const TensorSpec& tensor, const Mesh& mesh, Layout to,
                                        const Mesh& to_mesh,
                                        Objective objective = Objective::kSeconds,
                                        const SimOptions& options = {}, Features features = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_TRANSFER_SIMULATE_H_
