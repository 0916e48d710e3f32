// The words of LocalProgram that communicate. Each holds what it sends to what was stated.
#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/program.h"
#include "engine/op/steps.h"

namespace shardwise {
namespace {

// Past every index, and exact as a double.
constexpr int64_t kNoIndex = int64_t{1} << 62;

// Where a rank's part goes among those of `axes`: by dim of the tensor, and then by turn.
int64_t PlaceAmong(AxisSet axes, const Statement& statement, const Mesh& mesh,
                   const Coordinate& coordinate) {
  int64_t place = 0;
  for (int dim = 0; dim < kMaxDims; ++dim) {
    for (const int axis : SplitOrder(statement.order, dim)) {
      if (Contains(axes, axis)) place = place * mesh.size(axis) + coordinate[axis];
    }
  }
  return place;
}

}  // namespace

const Statement* LocalProgram::NextStatement(Collective collective, const Value* statistic) {
  if (!status_.ok()) return nullptr;
  Level& level = levels_.back();
  if (level.sent == level.statements.size()) {
    Fail(Invalid("it runs more collectives than the ", level.sent, " that it states"));
    return nullptr;
  }
  const Statement& statement = level.statements[level.sent++];
  const auto* tensor = statistic != nullptr ? statistic->If<TensorSpec>() : nullptr;
  if (statement.stated.collective != collective) {
    Fail(Invalid("its collective ", level.sent, " is stated as ",
                 ToString(statement.stated.collective), ", but is ", ToString(collective)));
  } else if (const int64_t elements = statement.ElementsAt(mesh_, coordinate_);
             statistic != nullptr && (tensor == nullptr || tensor->elements() != elements ||
                                      tensor->dtype != statement.tensor.dtype)) {
    Fail(Invalid("its collective ", level.sent, " is stated to send ", Counted(elements, "element"),
                 " of ", ToString(statement.tensor.dtype), ", but sends ", ToString(*statistic)));
  }
  return status_.ok() ? &statement : nullptr;
}

absl::StatusOr<CollectiveStep> LocalProgram::StartStep(const StatedCollective& stated,
                                                       const TensorSpec& input,
                                                       std::vector<Coordinate>& group) const {
  CollectiveStep step = {.collective = stated.collective,
                         .axes = stated.axes,
                         .input = input.id,
                         .output = input,
                         .bytes = stated.bytes};
  if (routing_ == Routing::kOmitted) return step;
  ASSIGN_OR_RETURN(group, GroupAt(stated.axes, mesh_, coordinate_));
  for (const Coordinate& member : group)
    step.group.push_back(mesh_.RankAt(mesh_.PositionOf(member)));
  return step;
}

Value LocalProgram::AllReduce(const Value& statistic, Reduce reduce) {
  const Statement* statement = NextStatement(Collective::kAllReduce, &statistic);
  if (statement == nullptr) return {};
  if (statement->stated.axes == 0) return statistic;
  std::vector<Coordinate> group;
  absl::StatusOr<CollectiveStep> step =
      StartStep(statement->stated, *statistic.If<TensorSpec>(), group);
  if (!step.ok()) return Append(step.status())[0];
  step->reduce = reduce == Reduce::kAvg ? Reduce::kSum : reduce;
  if (reduce == Reduce::kAvg) step->divisor = mesh_.GroupSize(step->axes);
  return program_.Append(*std::move(step));
}

std::vector<Value> LocalProgram::AllReducePairs(const Value& values, const Value& indices,
                                                Reduce reduce) {
  if (reduce != Reduce::kMax && reduce != Reduce::kMin) {
    Fail(Invalid("pairs of a value and an index are reduced by max or min"));
  }
  const Value best = AllReduce(values, reduce);
  // If any value is NaN then the best is, so a NaN always has it.
  const Value is_beaten =
      Run("aten.logical_and.default",
          {Run("aten.ne.Tensor", {values, best}), Run("aten.eq.Tensor", {values, values})});
  return {best,
          AllReduce(Run("aten.masked_fill.Scalar", {indices, is_beaten, kNoIndex}), Reduce::kMin)};
}

Value LocalProgram::AllGather(const Value& statistic, int dim) {
  const Statement* statement = NextStatement(Collective::kAllGather, &statistic);
  if (statement == nullptr) return {};
  const TensorSpec& part = *statistic.If<TensorSpec>();
  if (dim < -part.dims() || dim >= part.dims()) {
    return Append(Invalid("cannot gather ", ToString(part), " along dim ", dim))[0];
  }
  if (dim < 0) dim += part.dims();
  if (statement->stated.axes == 0) return statistic;
  std::vector<Coordinate> group;
  absl::StatusOr<CollectiveStep> step = StartStep(statement->stated, part, group);
  if (!step.ok()) return Append(step.status())[0];
  step->output.shape[dim] *= mesh_.GroupSize(step->axes);
  step->block = part.elements();
  for (size_t member = 0; member < group.size() && part.elements() > 0; ++member) {
    Piece box = {IntList(part.dims(), 0), part.shape};
    step->sends.push_back({step->group[member], box});
    box.offsets[dim] = part.shape[dim] * PlaceAmong(step->axes, *statement, mesh_, group[member]);
    step->receives.push_back({step->group[member], std::move(box)});
  }
  return program_.Append(*std::move(step));
}

Value LocalProgram::Fetch(const Value& fill) {
  const Statement* statement = NextStatement(Collective::kExchange, nullptr);
  if (statement == nullptr) return {};
  const Movement movement = statement->movement();
  Value::List sources;
  for (const int slot : statement->sources) sources.emplace_back(*LocalSlot(slot));
  const int position =
      sources.size() > 1 ? -1 : call_.schema().Find(call_.SlotName(statement->sources[0]));
  // A rewrite around this one may have changed the argument.
  if (position >= 0) sources[0] = local_.args[position];
  const Value held = sources.size() == 1
                         ? sources[0]
                         : Run("aten.cat.default", {sources, statement->fetched[0].footprint.dim});
  const auto* input = held.If<TensorSpec>();
  if (input == nullptr) return Append(Invalid("there is no tensor to fetch from"))[0];

  CollectiveStep step = {
      .collective = statement->stated.axes == 0 ? Collective::kSlice : Collective::kExchange,
      .axes = statement->stated.axes,
      .input = input->id,
      .output = *input,
      .bytes = statement->stated.bytes,
      .is_padded = !IsCounted(movement, mesh_)};
  Piece frame = {IntList(input->dims(), 0), input->shape};
  for (int dim = 0; dim < input->dims(); ++dim) {
    if (input->shape[dim] != Length(movement.Held(dim, mesh_, coordinate_))) {
      return Append(
          Invalid(ToString(*input), " is not the piece that it is stated to fetch from"))[0];
    }
    const FetchedDim* fetch = movement.FetchOn(dim);
    if (fetch == nullptr) continue;
    const Intervals needed = movement.Needed(dim, mesh_, coordinate_);
    frame.shape[dim] = step.output.shape[dim] = Length(needed);
    if (fetch->guides.size() > 1 || fetch->footprint.wraps) continue;
    const Interval wanted =
        fetch->footprint.Of(JoinedAt(fetch->guides[0], movement.to, dim, mesh_, coordinate_));
    frame.offsets[dim] = needed.empty() ? 0 : wanted.start - needed[0].start;
    frame.shape[dim] = wanted.size;
  }
  if (routing_ == Routing::kListed) Fail(Route(movement, mesh_, coordinate_, step));
  return status_.ok() ? Excerpt(*this, program_.Append(std::move(step)), frame, fill) : Value();
}

Value RunStatedMove(LocalProgram& p, Collective collective, const Value& piece) {
  const Statement* statement = p.NextStatement(collective, &piece);
  if (statement == nullptr) return {};
  if (statement->stated.axes == 0) return piece;
  const TensorSpec& whole = statement->tensor;
  const Layout split = collective == Collective::kAllGather ? whole.layout : statement->to;
  CollectiveStep step = {
      .collective = collective,
      .axes = statement->stated.axes,
      .input = piece.If<TensorSpec>()->id,
      .output = {PieceAt(whole.shape, statement->to, p.mesh_, p.coordinate_).shape, whole.dtype},
      .block = ElementCount(LargestPiece(whole.shape, split, p.mesh_)),
      .bytes = statement->stated.bytes,
      .is_padded = !SplitsEvenly(whole.shape, split, p.mesh_)};
  if (p.routing_ == Routing::kListed) {
    p.Fail(Route({whole.shape, whole.layout, statement->to}, p.mesh_, p.coordinate_, step));
  }
  return p.status_.ok() ? p.program_.Append(std::move(step)) : Value();
}

}  // namespace shardwise
