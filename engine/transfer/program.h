// A reshard between meshes, as one rank runs it.
#ifndef SHARDWISE_ENGINE_TRANSFER_PROGRAM_H_
#define SHARDWISE_ENGINE_TRANSFER_PROGRAM_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/op/program.h"
#include "engine/transfer/transfer.h"

namespace shardwise {

// Outside the first mesh its input is empty, and outside the second its result. A rank that is in
// neither runs nothing.
absl::StatusOr<Program> TransferProgramOf(const TensorSpec& tensor, const TransferPlan& transfer,
                                          const Mesh& mesh, const Mesh& to_mesh, int64_t rank);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_TRANSFER_PROGRAM_H_
