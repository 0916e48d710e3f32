// The two kinds of description: of an op's call, and of a reshard. docs/json.md has their keys.
#ifndef SHARDWISE_ENGINE_WIRE_DESCRIPTION_H_
#define SHARDWISE_ENGINE_WIRE_DESCRIPTION_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/description/description.h"
#include "engine/json/document.h"
#include "engine/op/registry.h"

namespace shardwise {

// Whether it has a `tensor` and no `op`.
bool DescribesReshard(Json json);

// Whether a tensor with no `to` is refused, or stays where it is.
enum class WithoutTarget : uint8_t { kRefuse, kStay };

// Neither function reads `expect`.
absl::StatusOr<CallDescription> ReadCallDescription(const Registry& registry, Json json);
absl::StatusOr<ReshardDescription> ReadReshardDescription(
    Json json, WithoutTarget without_target = WithoutTarget::kRefuse);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_WIRE_DESCRIPTION_H_
