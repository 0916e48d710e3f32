// What can be asked about: a call, a reshard or a graph. The fields mean what the keys of the same
// names do in docs/json.md and docs/planning.md.
#ifndef SHARDWISE_ENGINE_DESCRIPTION_DESCRIPTION_H_
#define SHARDWISE_ENGINE_DESCRIPTION_DESCRIPTION_H_

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "engine/op/domain.h"
#include "engine/plan/graph.h"
#include "engine/plan/options.h"
#include "engine/solve/solve.h"

namespace shardwise {

struct CallDescription {
  Mesh mesh;
  Call call;
  // Empty, or for each result the layout that it must end in, if any.
  std::vector<std::optional<Layout>> to;
  InPlace inplace = InPlace::kKeep;
  std::optional<Strategy> claim;  // To validate in place of the rule's strategies.
  std::vector<Domain> hints;      // Each tensor's `range` or `value`, by its id.
  Features features;
};

struct ReshardDescription {
  Mesh mesh;
  TensorSpec tensor;
  Layout to;
  std::vector<Domain> hints;
  Features features;
  std::optional<Mesh> to_mesh;  // If there is one, `to` is a layout on it.
};

struct GraphDescription {
  Graph graph;
  std::optional<int64_t> memory_limit;
  Device device;
  std::vector<Domain> hints;  // Each input's `range` or `value`.
  Features features;
};

using CallOrReshard = std::variant<CallDescription, ReshardDescription>;
using AnyDescription = std::variant<CallDescription, ReshardDescription, GraphDescription>;

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_DESCRIPTION_DESCRIPTION_H_
