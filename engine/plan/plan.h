// The cheapest placements for a whole graph under a memory limit. docs/planning.md has the model.
//
// Choose a strategy for each node and a layout for each free input, to minimise compute time plus
// the time of a reshard on every edge whose ends differ (or those reshards' bytes), such that no
// rank ever holds more than the limit. On a cluster, reshards may overlap with compute, and what is
// minimised is the time of the step as it is scheduled; docs/clusters.md has that model.
#ifndef SHARDWISE_ENGINE_PLAN_PLAN_H_
#define SHARDWISE_ENGINE_PLAN_PLAN_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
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
  std::optional<double> step_seconds;  // On a cluster: as it is scheduled.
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

  // For each reshard, the dtype that it sends if that is not the tensor's.
  std::vector<std::optional<DType>> sent_as;
  // On a cluster: what a rewrite holds beyond its results, and whether those are views of an input.
  int64_t scratch_bytes = 0;
  bool makes_views = false;
};

struct PlannedOutput {
  Layout layout;
  ReshardPlan reshard;  // After the last node. Most outputs are moved by the node that makes them.
  std::optional<int> routing;
  std::optional<DType> sent_as;
};

// A graph in which some forward nodes run again, just before the backward pass reads their results.
struct Recomputation {
  Graph graph;
  // For each of its nodes and tensors, the original graph's.
  std::vector<int> node_origins;
  std::vector<int> tensor_origins;
  std::vector<bool> is_repeat;  // By node.
};

// The reshards that run beside compute. The others run when their node does.
struct Schedule {
  struct Member {
    int node = 0;
    int reshard = 0;  // Of its decision.
  };
  // Before node `moment`: wait for the transfer's collective, if one runs, and start its next.
  struct Action {
    int moment = 0;
    int transfer = 0;
  };
  enum class Lane : uint8_t { kCompute, kWithinHost, kBetweenHosts };
  struct Span {
    Lane lane = Lane::kCompute;
    Collective collective = Collective::kSlice;  // On a link.
    double start = 0;
    double end = 0;
  };

  // Several members are a bucket: their steps are alike, and each runs as one collective.
  std::vector<std::vector<Member>> transfers;
  std::vector<Action> actions;  // In the order in which every rank takes them.
  std::vector<Span> timeline;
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

  // If it is there, the nodes and tensors above are those of its graph.
  std::shared_ptr<const Recomputation> recomputation;
  std::optional<Schedule> schedule;  // On a cluster.
  double step_lower_bound = 0;       // Too. No plan's step takes less.
  // If repeated layers were held to one layout: the best plan that was found without that.
  std::optional<Totals> unlike_layers;

  // The graph whose nodes and tensors it has, given the one that was planned.
  const Graph& GraphOf(const Graph& original) const {
    return *(recomputation ? &recomputation->graph : &original);
  }
  // The original graph's node, and whether that has run before.
  int OriginOf(size_t node) const {
    return recomputation ? recomputation->node_origins[node] : static_cast<int>(node);
  }
  bool IsRepeat(size_t node) const { return recomputation && recomputation->is_repeat[node]; }
};

// What is minimised: on a cluster the step's time, unless the objective is bytes.
inline double Measure(const Totals& totals, Objective objective) {
  return objective == Objective::kSeconds ? totals.step_seconds.value_or(totals.cost.seconds)
                                          : Measure(totals.cost, objective);
}

// Lower is better: whatever fits, and then the cheapest.
inline std::pair<int64_t, double> RatingOf(const Totals& totals, Objective objective) {
  return {totals.fits ? 0 : totals.peak_bytes, Measure(totals, objective)};
}

// `graph` must have been built with `registry`.
absl::StatusOr<Plan> PlanGraph(const Registry& registry, const Graph& graph,
                               const PlanOptions& options = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_PLAN_H_
