// The two kinds of description: of an op's call, and of a reshard. docs/json.md has their keys.
#ifndef SHARDWISE_ENGINE_WIRE_DESCRIPTION_H_
#define SHARDWISE_ENGINE_WIRE_DESCRIPTION_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/json/document.h"
#include "engine/op/domain.h"
#include "engine/op/registry.h"
#include "engine/solve/solve.h"

namespace shardwise {

struct CallDescription {
  Mesh mesh;
  Call call;
  SolveOptions options;
  std::optional<Strategy> claim;
  std::vector<Domain> hints;  // Each tensor's `range` or `value`, by its id.
};

struct ReshardDescription {
  Mesh mesh;
  TensorSpec tensor;
  Layout to;
  std::vector<Domain> hints;
};

// Whether it has a `tensor` and no `op`.
bool DescribesReshard(Json json);

// The description's `to` and `inplace` replace those of `options`. Neither function reads `expect`.
absl::StatusOr<CallDescription> ReadCallDescription(const Registry& registry, Json json,
                                                    SolveOptions options = {});
absl::StatusOr<ReshardDescription> ReadReshardDescription(Json json);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_WIRE_DESCRIPTION_H_
