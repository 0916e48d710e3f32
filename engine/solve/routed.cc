#include "engine/solve/routed.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/base/status.h"
#include "engine/op/ragged.h"

namespace shardwise {
namespace {

absl::Status AddSteps(const Shape& shape, const ReshardPlan& plan, RaggedRows& ragged) {
  for (const Step& step : plan.steps) {
    RETURN_IF_ERROR(ragged.Add(shape, step.from));
    RETURN_IF_ERROR(ragged.Add(shape, step.to));
  }
  return absl::OkStatus();
}

absl::StatusOr<Mesh> Routed(const Mesh& mesh, const RaggedRows& ragged, int64_t tokens,
                            int64_t visits) {
  if (!ragged.rows) return mesh;
  if (mesh.routing() != nullptr) {
    RETURN_IF_ERROR(CheckFits(*mesh.routing(), ragged));
    return mesh;
  }
  ASSIGN_OR_RETURN(TokenRouting routing, BalancedRouting(ragged, tokens, visits, mesh));
  return mesh.WithRouting(std::move(routing));
}

}  // namespace

bool IsRagged(const ReshardPlan& plan) {
  return std::ranges::any_of(
      plan.steps, [](const Step& step) { return step.from.is_ragged() || step.to.is_ragged(); });
}

bool IsRagged(const Decision& decision) {
  return std::ranges::any_of(decision.strategy.layouts, &Layout::is_ragged) ||
         std::ranges::any_of(decision.reshards, [](auto& move) { return IsRagged(move.plan); });
}

absl::StatusOr<RaggedRows> RaggedRowsOf(const Decision& decision) {
  const absl::Span<const Slot> slots = decision.call.slots();
  RaggedRows ragged;
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    if (!slots[slot]) continue;
    RETURN_IF_ERROR(ragged.Add(slots[slot]->shape, decision.strategy.layouts[slot]));
  }
  for (const Reshard& reshard : decision.reshards) {
    RETURN_IF_ERROR(AddSteps(slots[reshard.slot]->shape, reshard.plan, ragged));
  }
  RETURN_IF_ERROR(CheckRoutedBy(decision.call, ragged));
  return ragged;
}

absl::StatusOr<RaggedRows> RaggedRowsOf(const TensorSpec& tensor, const ReshardPlan& plan) {
  RaggedRows ragged;
  RETURN_IF_ERROR(ragged.Add(tensor.shape, tensor.layout));
  RETURN_IF_ERROR(AddSteps(tensor.shape, plan, ragged));
  return ragged;
}

absl::Status CheckRouted(const Decision& decision, const Mesh& mesh) {
  if (!IsRagged(decision)) return absl::OkStatus();
  if (mesh.routing() == nullptr) return Invalid("ragged pieces need the mesh's routing");
  return Routed(mesh, decision).status();
}

absl::StatusOr<Mesh> Routed(const Mesh& mesh, const Decision& decision) {
  ASSIGN_OR_RETURN(const RaggedRows ragged, RaggedRowsOf(decision));
  const std::optional<RoutedBy> by = RoutedByOf(decision.call);
  if (!by || by->holds == RoutedBy::Holds::kEnds) {
    return Routed(mesh, ragged, ragged.rows.value_or(0), /*visits=*/1);
  }
  return Routed(mesh, ragged, by->tokens,
                decision.call.Tensor(by->argument).elements() / by->tokens);
}

absl::StatusOr<Mesh> Routed(const Mesh& mesh, const TensorSpec& tensor, const ReshardPlan& plan) {
  ASSIGN_OR_RETURN(const RaggedRows ragged, RaggedRowsOf(tensor, plan));
  return Routed(mesh, ragged, ragged.rows.value_or(0), /*visits=*/1);
}

}  // namespace shardwise
