// A reshard's steps, as one rank runs them.
#ifndef SHARDWISE_ENGINE_RESHARD_LOWER_H_
#define SHARDWISE_ENGINE_RESHARD_LOWER_H_

#include <optional>

#include "absl/status/statusor.h"
#include "engine/reshard/reshard.h"

namespace shardwise {

// `step` without the axes of one rank, which hold the same data under any placement.
Step WithoutUnitAxes(const Step& step, const Mesh& mesh);

// The collective that takes variable `input`, the rank's piece of a tensor like `tensor`, through
// `step`. Nothing if the step has only axes of one rank.
absl::StatusOr<std::optional<CollectiveStep>> LowerStep(const Step& step, const TensorSpec& tensor,
                                                        int input, const Mesh& mesh,
                                                        const Coordinate& coordinate);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_LOWER_H_
