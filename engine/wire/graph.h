// The description of a graph. docs/planning.md has its keys.
#ifndef SHARDWISE_ENGINE_WIRE_GRAPH_H_
#define SHARDWISE_ENGINE_WIRE_GRAPH_H_

#include <optional>

#include "absl/status/statusor.h"
#include "engine/description/description.h"
#include "engine/json/document.h"
#include "engine/op/registry.h"

namespace shardwise {

// Whether it has `nodes` and no `op`.
bool DescribesGraph(Json json);

// `mesh` replaces the description's, whose axes keep their links, and their names if it has none.
absl::StatusOr<GraphDescription> ReadGraphDescription(const Registry& registry, Json json,
                                                      const std::optional<Mesh>& mesh = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_WIRE_GRAPH_H_
