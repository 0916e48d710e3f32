// Reads a tensor's layout in the notation of DTensor, Paddle or JAX.
#ifndef SHARDWISE_ENGINE_WIRE_NOTATION_H_
#define SHARDWISE_ENGINE_WIRE_NOTATION_H_

#include <optional>

#include "absl/status/statusor.h"
#include "engine/json/document.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {

// The members of a tensor's object that state its layout.
struct LayoutMembers {
  Json placements;
  Json dims_mapping;
  Json partial;
  Json partition_spec;
  Json unreduced;
  Json reduced;
  Json split_factor;
};

// A list of DTensor's placements or ours, or one string in any notation that ParseAnyLayout reads.
absl::StatusOr<Layout> ReadPlacements(Json json, const TensorSpec& tensor, const Mesh& mesh);

// Nothing if none of them is given. Two notations at once are an error.
absl::StatusOr<std::optional<Layout>> ReadAnyLayout(const LayoutMembers& members,
                                                    const TensorSpec& tensor, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_WIRE_NOTATION_H_
