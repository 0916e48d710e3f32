#include "engine/reshard/reshard.h"

#include <limits>

#include "engine/base/status.h"
#include "engine/layout/token_routing.h"
#include "engine/reshard/lower.h"
#include "engine/reshard/search.h"

namespace shardwise {
namespace {

// On more axes than searches are exact for: a few milliseconds.
constexpr Budget kBudget = 200'000;

}  // namespace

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
                                        Objective objective, Features features) {
  RETURN_IF_ERROR(CheckShape(tensor.shape, tensor.dtype));
  RETURN_IF_ERROR(CheckLayout(tensor.layout, tensor.shape, mesh));
  RETURN_IF_ERROR(Within("to", CheckLayout(to, tensor.shape, mesh)));
  if (tensor.layout.is_ragged() && to.is_ragged()) {
    RaggedRows ragged;
    for (const Layout end : {tensor.layout, to}) RETURN_IF_ERROR(ragged.Add(tensor.shape, end));
  }
  const CostModel costs(mesh, objective, features);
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

void Reprice(ReshardPlan& plan, const TensorSpec& tensor, const Mesh& mesh) {
  const CostModel costs(mesh, Objective::kBytes);
  const LayoutGraph graph(tensor, costs);
  plan.cost = {};
  for (Step& step : plan.steps) {
    const Step real = WithoutUnitAxes(step, mesh);
    if (real.axes == 0) continue;
    step.cost =
        graph.StepOf(real.from, {real.to, real.collective, static_cast<uint8_t>(real.axes)}).cost;
    plan.cost += step.cost;
  }
}

}  // namespace shardwise
