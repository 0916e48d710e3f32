// Which tensors of a graph may be ragged, and by which routing.
//
// A routing begins at an op whose argument gives one, and reaches every tensor that has those rows.
// Where two arguments that may differ claim the same rows, none of them is ever ragged.
#ifndef SHARDWISE_ENGINE_PLAN_ROUTINGS_H_
#define SHARDWISE_ENGINE_PLAN_ROUTINGS_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/graph.h"

namespace shardwise {

// A pattern that a dim of an input may have.
struct RaggedInput {
  int slot = 0;
  int dim = 0;
  Pattern pattern;

  friend auto operator<=>(const RaggedInput&, const RaggedInput&) = default;
};

struct RoutedNode {
  std::optional<int> routing;
  // The input that is the first to give a part of the routing. It must be whole on every rank.
  std::optional<int> read_slot;
  // By the parts that are known when the node runs.
  std::vector<RaggedInput> inputs;
};

struct Routings {
  std::vector<RoutedNode> nodes;
  std::vector<std::optional<int>> of_tensors;
};

absl::StatusOr<Routings> FindRoutings(const Graph& graph);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_ROUTINGS_H_
