#include "engine/sim/collectives.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/layout/layout_text.h"
#include "engine/layout/pieces.h"
#include "engine/reshard/lower.h"
#include "engine/sim/lockstep.h"
#include "engine/solve/whole_program.h"

namespace shardwise {
namespace {

// Whether the collective takes an axis from the one placement to the other.
bool Moves(Collective collective, Placement from, Placement to) {
  switch (collective) {
    case Collective::kAllGather:
      return from.is_shard() && to.is_replicate();
    case Collective::kReduceScatter:
      return from.is_partial() && to.is_shard();
    case Collective::kAllReduce:
      return from.is_partial() && to.is_replicate();
    case Collective::kAllToAll:
      return from.is_shard() && to.is_shard();
    case Collective::kPermute:
    case Collective::kExchange:
      return !from.is_partial() && !to.is_partial();
    case Collective::kSlice:
      return from.is_replicate() && to.is_shard();
    case Collective::kPartition:
      break;
  }
  return from.is_replicate() && to.is_partial();
}

// `step` has no axis of one rank.
absl::Status CheckLegal(const Step& step) {
  if ((step.from.AxesUnlike(step.to) & ~step.axes) != 0) {
    return Invalid("it changes an axis that it does not run over");
  }
  for (const int axis : EachAxis(step.axes)) {
    if (!Moves(step.collective, step.from[axis], step.to[axis])) {
      return Invalid("it cannot take axis ", axis, " from ", ToString(step.from[axis]), " to ",
                     ToString(step.to[axis]));
    }
    const bool is_ragged = ((step.from.ragged_axes() & step.from.AxesWith(step.to[axis])) |
                            (step.to.ragged_axes() & step.to.AxesWith(step.to[axis]))) != 0;
    if (step.collective == Collective::kAllToAll && !is_ragged &&
        (step.from.AxesWith(step.to[axis]) & step.axes) != 0) {
      return Invalid("dim ", step.to[axis].dim(), " is both left and entered");
    }
  }
  const auto has_last_turns = [&](Layout layout) {
    return layout.Without(step.axes) == layout.WithoutInnermost(step.axes);
  };
  if (step.collective == Collective::kPermute || step.collective == Collective::kExchange)
    return absl::OkStatus();
  if (has_last_turns(step.from) && has_last_turns(step.to)) return absl::OkStatus();
  return Invalid("its axes do not have the last turns on their dims");
}

absl::Status CheckFits(const Step& step, const TensorSpec& tensor, const Mesh& mesh) {
  if (tensor.layout != step.from) return Invalid("the tensor is ", ToString(tensor.layout, mesh));
  if (step.axes == 0 || step.axes >> mesh.axes() != 0) return Invalid("it has no axes of the mesh");
  RETURN_IF_ERROR(CheckLayout(step.to, tensor.shape, mesh));
  RETURN_IF_ERROR(CheckLegal(WithoutUnitAxes(step, mesh)));
  const Shape& shape = tensor.shape;
  if (step.collective != Collective::kPermute ||
      (SplitsEvenly(shape, step.from, mesh) && SplitsEvenly(shape, step.to, mesh) &&
       LargestPiece(shape, step.from, mesh) == LargestPiece(shape, step.to, mesh))) {
    return absl::OkStatus();
  }
  return Invalid("the pieces are not all of one size");
}

}  // namespace

absl::Status CheckStep(const Step& step, const TensorSpec& tensor, const Mesh& mesh) {
  absl::Status status = CheckFits(step, tensor, mesh);
  if (status.ok()) return status;
  return Within(absl::StrCat(ToString(step.collective), " from ", ToString(step.from, mesh), " to ",
                             ToString(step.to, mesh)),
                status);
}

absl::StatusOr<int64_t> RunStep(const Step& step, const Mesh& mesh, DistributedTensor& tensor) {
  RETURN_IF_ERROR(CheckStep(step, tensor.spec, mesh));
  RETURN_IF_ERROR(CheckPieces(tensor, mesh));
  const ReshardPlan plan = {.steps = {step}};
  ASSIGN_OR_RETURN(const Lockstep ranks, Lockstep::Create(mesh, [&](const Coordinate& at) {
                     return WholeProgramAt(tensor.spec, plan, mesh, at);
                   }));
  std::vector<SlotData> variables;
  variables.reserve(tensor.pieces.size());
  for (const Tensor& piece : tensor.pieces) variables.push_back({piece});
  RETURN_IF_ERROR(ranks.Run(Kernels(), variables, /*seed=*/0));
  for (size_t i = 0; i < variables.size(); ++i) {
    tensor.pieces[i] = variables[i].size() > 1 ? *variables[i].back() : tensor.pieces[i].Clone();
  }
  tensor.spec.layout = step.to;
  return ranks.sent();
}

absl::StatusOr<int64_t> RunReshard(const ReshardPlan& plan, const Mesh& mesh,
                                   DistributedTensor& tensor) {
  int64_t total = 0;
  for (const Step& step : plan.steps) {
    ASSIGN_OR_RETURN(const int64_t bytes, RunStep(step, mesh, tensor));
    total += bytes;
  }
  return total;
}

}  // namespace shardwise
