// Which parts of a graph are the same part of repeated layers.
//
// Parameters tell by their names: "layers.3.up.weight" is in layer 3. A node takes after the
// parameter that it reads, or else after the newest of its inputs. A wrong guess can only make a
// plan dearer, and never wrong.
#ifndef SHARDWISE_ENGINE_PLAN_LAYERS_H_
#define SHARDWISE_ENGINE_PLAN_LAYERS_H_

#include <optional>
#include <vector>

#include "engine/plan/graph.h"

namespace shardwise {

// Counterparts have one number. What is in no layer has none.
struct LayerParts {
  std::vector<std::optional<int>> of_inputs;
  std::vector<std::optional<int>> of_nodes;
};

LayerParts FindLayerParts(const Graph& graph);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_LAYERS_H_
