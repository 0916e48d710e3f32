#include "engine/solve/whole_program.h"

#include <numeric>
#include <utility>

#include "engine/base/status.h"
#include "engine/reshard/lower.h"

namespace shardwise {
namespace {

// Leaves in `variable` the one that has the resharded piece.
absl::Status AppendReshard(const TensorSpec& tensor, const ReshardPlan& plan, const Mesh& mesh,
                           const Coordinate& coordinate, Program& program, int& variable) {
  for (const Step& step : plan.steps) {
    ASSIGN_OR_RETURN(std::optional<CollectiveStep> lowered,
                     LowerStep(step, tensor, variable, mesh, coordinate));
    if (lowered) variable = program.Append(*std::move(lowered)).id;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Program> WholeProgramAt(const Registry& registry, const Decision& decision,
                                       const Mesh& mesh, const Coordinate& coordinate) {
  const Call& call = decision.call;
  const int inputs = static_cast<int>(call.inputs().size());
  ASSIGN_OR_RETURN(Program of_op, ProgramAt(registry, call, decision.strategy, mesh, coordinate));
  Program whole = {.variables = inputs};
  std::vector<int> by_slot(inputs);
  std::iota(by_slot.begin(), by_slot.end(), 0);
  const auto append_reshards = [&](When when) -> absl::Status {
    for (const auto& [slot, its_when, plan] : decision.reshards) {
      if (its_when != when) continue;
      RETURN_IF_ERROR(
          AppendReshard(*call.slots()[slot], plan, mesh, coordinate, whole, by_slot[slot]));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(append_reshards(When::kBefore));
  if (whole.variables == inputs) {
    by_slot.insert(by_slot.end(), of_op.results.begin(), of_op.results.end());
    whole = std::move(of_op);
  } else {
    std::vector<int> names = by_slot;
    whole.Inline(of_op, names);
    for (const int result : of_op.results) by_slot.push_back(result < 0 ? -1 : names[result]);
  }
  RETURN_IF_ERROR(append_reshards(When::kAfter));
  whole.results.assign(by_slot.begin() + inputs, by_slot.end());
  for (const auto [input, output] : call.writes()) {
    whole.updates.push_back({input, by_slot[output < 0 ? input : inputs + output]});
  }
  return whole;
}

absl::StatusOr<Program> WholeProgramAt(const TensorSpec& tensor, const ReshardPlan& plan,
                                       const Mesh& mesh, const Coordinate& coordinate) {
  Program whole = {.results = {0}, .variables = 1};
  RETURN_IF_ERROR(AppendReshard(tensor, plan, mesh, coordinate, whole, whole.results[0]));
  return whole;
}

}  // namespace shardwise
