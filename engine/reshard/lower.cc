#include "engine/reshard/lower.h"

#include "engine/base/status.h"
#include "engine/layout/movement.h"
#include "engine/layout/token_routing.h"

namespace shardwise {
namespace {

void SetReduction(Layout pending, const Mesh& mesh, CollectiveStep& step) {
  for (const int axis : EachAxis(step.axes)) {
    const Reduce reduce = pending[axis].reduce();
    step.reduce = reduce == Reduce::kAvg ? Reduce::kSum : reduce;
    if (reduce == Reduce::kAvg) step.divisor *= mesh.size(axis);
  }
}

// Along an axis of sums or products the first rank keeps the value, and the rest the identity.
bool KeepsValue(const Step& partition, const Coordinate& coordinate) {
  for (const int axis : EachAxis(partition.axes)) {
    const Reduce reduce = partition.to[axis].reduce();
    if (coordinate[axis] != 0 && (reduce == Reduce::kSum || reduce == Reduce::kProduct))
      return false;
  }
  return true;
}

// Ragged pieces are as the routing makes them, so those of all the group are looked at.
absl::StatusOr<Shape> LargestInGroup(const Shape& shape, Layout layout, AxisSet axes,
                                     const Mesh& mesh, const Coordinate& coordinate) {
  if (!layout.is_ragged()) return LargestPiece(shape, layout, mesh);
  ASSIGN_OR_RETURN(const std::vector<Coordinate> group, GroupAt(axes, mesh, coordinate));
  Shape largest(shape.size());
  for (const Coordinate& at : group) {
    const Shape piece = PieceAt(shape, layout, mesh, at).shape;
    for (int dim = 0; dim < shape.size(); ++dim) largest[dim] = std::max(largest[dim], piece[dim]);
  }
  return largest;
}

absl::StatusOr<int64_t> LargestMessage(const Shape& shape, const Step& step, const Mesh& mesh,
                                       const Coordinate& coordinate) {
  ASSIGN_OR_RETURN(Shape block, LargestInGroup(shape, step.from, step.axes, mesh, coordinate));
  ASSIGN_OR_RETURN(const Shape after, LargestInGroup(shape, step.to, step.axes, mesh, coordinate));
  for (int dim = 0; dim < block.size(); ++dim) block[dim] = std::min(block[dim], after[dim]);
  return ElementCount(block);
}

}  // namespace

Step WithoutUnitAxes(const Step& step, const Mesh& mesh) {
  AxisSet units = 0;
  for (int axis = 0; axis < mesh.axes(); ++axis) units |= AxisSet{mesh.size(axis) == 1} << axis;
  return {step.collective, step.axes & ~units, step.from.Without(units), step.to.Without(units),
          step.cost};
}

absl::StatusOr<std::optional<CollectiveStep>> LowerStep(const Step& step, const TensorSpec& tensor,
                                                        int input, const Mesh& mesh,
                                                        const Coordinate& coordinate) {
  const Step real = WithoutUnitAxes(step, mesh);
  if (real.axes == 0) return std::nullopt;
  const Movement movement = {tensor.shape, real.from, real.to};
  CollectiveStep lowered = {
      .collective = real.collective,
      .axes = real.axes,
      .input = input,
      .output = {PieceAt(tensor.shape, real.to, mesh, coordinate).shape, tensor.dtype},
      .bytes = real.cost.bytes};
  if (real.from.is_ragged() || real.to.is_ragged()) {
    if (mesh.routing() == nullptr) return Invalid("a ragged step needs the mesh's routing");
    lowered.is_padded = true;
    lowered.is_ragged = !mesh.routing()->is_even;
  }
  switch (real.collective) {
    case Collective::kAllReduce: {
      SetReduction(real.from, mesh, lowered);
      ASSIGN_OR_RETURN(const std::vector<Coordinate> group, GroupAt(real.axes, mesh, coordinate));
      for (const Coordinate& at : group) lowered.group.push_back(mesh.RankAt(mesh.PositionOf(at)));
      return lowered;
    }
    case Collective::kReduceScatter:
      SetReduction(real.from, mesh, lowered);
      [[fallthrough]];
    case Collective::kAllGather:
    case Collective::kAllToAll: {
      ASSIGN_OR_RETURN(lowered.block, LargestMessage(tensor.shape, real, mesh, coordinate));
      lowered.is_padded |= !SplitsEvenly(tensor.shape, real.from, mesh) ||
                           !SplitsEvenly(tensor.shape, real.to, mesh);
      break;
    }
    case Collective::kExchange:
      lowered.is_padded = !IsCounted(movement, mesh);
      if (real.cost.bytes == 0 && ExchangedElements(movement, mesh) == 0) {
        lowered.collective = Collective::kSlice;
      }
      break;
    case Collective::kPartition:
      SetReduction(real.to, mesh, lowered);
      lowered.divisor = 1;
      break;
    case Collective::kPermute:
    case Collective::kSlice:
      break;
  }
  RETURN_IF_ERROR(Route(movement, mesh, coordinate, lowered));
  if (real.collective == Collective::kPartition && !KeepsValue(real, coordinate)) {
    lowered.sends.clear();
    lowered.receives.clear();
  }
  return lowered;
}

}  // namespace shardwise
