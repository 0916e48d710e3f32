#include "engine/reshard/reshard.h"

#include <array>
#include <limits>

#include "engine/base/status.h"
#include "engine/reshard/search.h"

namespace shardwise {
namespace {

// On more axes than searches are exact for: a few milliseconds.
constexpr Budget kBudget = 200'000;

}  // namespace

std::string_view ToString(Collective collective) {
  constexpr std::array<std::string_view, 7> kNames = {
      "all_gather", "reduce_scatter", "all_reduce", "all_to_all", "permute", "slice", "partition"};
  return kNames[static_cast<int>(collective)];
}

Cost& Cost::operator+=(const Cost& other) {
  if (__builtin_add_overflow(bytes, other.bytes, &bytes)) {
    bytes = std::numeric_limits<int64_t>::max();
  }
  seconds += other.seconds;
  return *this;
}

absl::Status CheckCost(const Cost& cost) {
  if (cost.bytes < std::numeric_limits<int64_t>::max()) return absl::OkStatus();
  return Invalid("the bytes to send overflow 64 bits");
}

absl::StatusOr<ReshardPlan> PlanReshard(const TensorSpec& tensor, Layout to, const Mesh& mesh,
                                        Objective objective) {
  RETURN_IF_ERROR(CheckShape(tensor.shape, tensor.dtype));
  RETURN_IF_ERROR(CheckLayout(tensor.layout, mesh.axes(), tensor.dims()));
  RETURN_IF_ERROR(Within("to", CheckLayout(to, mesh.axes(), tensor.dims())));
  const CostModel costs(mesh, objective);
  const LayoutGraph graph(tensor, costs);
  const Layout start = costs.ActivePart(tensor.layout);
  const Layout goal = costs.ActivePart(to);
  Path path = DirectPath(graph, start, goal);
  Budget budget = costs.is_exact() ? kUnlimited : kBudget;
  Improve(graph, start, goal, kNoPrice, budget, path);
  ReshardPlan plan = PlanOf(graph, tensor.layout, to, path);
  RETURN_IF_ERROR(CheckCost(plan.cost));
  return plan;
}

}  // namespace shardwise
