// The cheapest placements for a whole graph under a memory limit. docs/planning.md has the model.
//
// Choose a strategy for each node and a layout for each free input, to minimise compute time plus
// the time of a reshard on every edge whose ends differ (or those reshards' bytes), such that no
// rank ever holds more than the limit.
#ifndef SHARDWISE_ENGINE_PLAN_PLAN_H_
#define SHARDWISE_ENGINE_PLAN_PLAN_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/graph.h"
#include "engine/plan/options.h"
#include "engine/solve/solve.h"

namespace shardwise {

enum class MemoryKind : uint8_t {
  kParameters,  // Inputs with the role of a buffer too.
  kOptimizerState,
  kGradients,
  kActivations,
  kReshardBuffers,
};

// By MemoryKind.
inline constexpr std::array<std::string_view, 5> kMemoryKindNames = {
    "parameters", "optimizer state", "gradients", "activations", "reshard buffers"};

// Memory that a rank holds for a tensor.
struct Holding {
  int tensor = 0;
  Layout layout;
  MemoryKind kind = MemoryKind::kActivations;
  int64_t bytes = 0;
};

// What a plan comes to.
struct Totals {
  Cost cost;  // Its seconds include compute, and every reshard counts, shared or not.
  double compute_seconds = 0;
  Cost saved;              // The part of `cost` that shared reshards spare.
  int64_t peak_bytes = 0;  // With the copies that are kept for sharing.
  bool fits = true;
};

struct PlannedNode {
  // Its call's inputs have the layouts that they arrive in. Its seconds include compute.
  Decision decision;
  double compute_seconds = 0;
  // For each of the decision's reshards: the earliest node that has made the same copy and kept it.
  std::vector<std::optional<int>> shared_with;
  // For each of them: whether later nodes read the tensor as it leaves it.
  std::vector<bool> is_kept;

  // The routing of its ragged pieces, and whether the call's argument is the first to give a part
  // of that. Such an argument is whole on every rank, and is read before any ragged piece moves.
  std::optional<int> routing;
  bool reads_routing = false;
  bool is_replaced = false;  // The decision is for another call than the graph's, with its result.
};

struct PlannedOutput {
  Layout layout;
  ReshardPlan reshard;  // After the last node. Most outputs are moved by the node that makes them.
  std::optional<int> routing;
};

struct Plan {
  std::vector<Layout> inputs;
  std::vector<PlannedNode> nodes;
  std::vector<PlannedOutput> outputs;
  // If nothing that was found fits, the plan is the one with the smallest peak.
  Totals totals;
  double lower_bound = 0;  // No plan that fits has a lower cost, in the objective's unit.

  // By MemoryKind, the bytes held at each node and after the last.
  std::array<std::vector<int64_t>, kMemoryKindNames.size()> memory;
  int peak_moment = 0;
  std::vector<Holding> at_peak;  // The largest first.

  // Absent where the plan would not keep an in-place write.
  std::optional<Totals> greedy;
  std::optional<Totals> data_parallel;
};

// `graph` must have been built with `registry`.
absl::StatusOr<Plan> PlanGraph(const Registry& registry, const Graph& graph,
                               const PlanOptions& options = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_PLAN_H_
