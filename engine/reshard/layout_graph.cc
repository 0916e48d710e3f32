#include "engine/reshard/layout_graph.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/layout/movement.h"

namespace shardwise {
namespace {

// How many ranks along its dim one step along `axis` passes over.
int64_t Stride(Layout layout, int axis, const CostModel& costs) {
  AxisSet inner = 0;
  for (const int other : EachAxis(layout.AxesWith(layout[axis]))) {
    if (layout.turn(other) > layout.turn(axis)) inner |= 1U << other;
  }
  return costs.ranks(inner);
}

}  // namespace

AxisSet WithInnerAxes(Layout layout, AxisSet axes) {
  AxisSet closed = axes;
  for (const int axis : EachAxis(axes)) {
    for (const int other : EachAxis(layout.AxesWith(layout[axis]) & ~closed)) {
      if (layout.turn(other) > layout.turn(axis)) closed |= 1U << other;
    }
  }
  return closed;
}

LayoutGraph::LayoutGraph(const TensorSpec& tensor, const CostModel& costs)
    : costs_(&costs),
      shape_(&tensor.shape),
      element_bytes_(ByteSize(tensor.dtype)),
      whole_bytes_(element_bytes_) {
  const int64_t ranks = costs.ranks(costs.active_axes());
  for (const int64_t size : tensor.shape) {
    whole_bytes_ *= size;
    always_even_ = always_even_ && size % ranks == 0;
  }
}

bool LayoutGraph::IsEven(Layout layout) const {
  if (!layout.is_plain()) return SplitsEvenly(shape(), layout, costs_->mesh());
  if (always_even_) return true;
  for (const int axis : EachAxis(layout.split_axes())) {
    const Placement split = layout[axis];
    if (shape()[split.dim()] % costs_->ranks(layout.AxesWith(split)) != 0) return false;
  }
  return true;
}

std::optional<Move> LayoutGraph::Permute(Layout from, Layout to) const {
  AxisSet changed = from.AxesUnlike(to);
  // The pieces are the same if they are even, and every dim is cut into as many as before.
  if ((changed & (from.partial_axes() | to.partial_axes())) != 0 || !from.is_plain() ||
      !to.is_plain() || costs_->ranks(from.split_axes()) != costs_->ranks(to.split_axes()) ||
      !IsEven(from)) {
    return std::nullopt;
  }
  for (const int axis : EachAxis(from.split_axes())) {
    const Placement split = from[axis];
    if (costs_->ranks(from.AxesWith(split)) != costs_->ranks(to.AxesWith(split))) {
      return std::nullopt;
    }
    // An axis that keeps its turn still takes part if the axes after it now have other sizes.
    if (!Contains(changed, axis) && from.turn(axis) > 0 &&
        Stride(from, axis, *costs_) != Stride(to, axis, *costs_)) {
      changed |= 1U << axis;
    }
  }
  return Move{to, Collective::kPermute, static_cast<uint8_t>(changed)};
}

Move LayoutGraph::Exchange(Layout from, Layout to) {
  const AxisSet unlike = from.AxesUnlike(to);
  return {to, Collective::kExchange,
          static_cast<uint8_t>(unlike | WithInnerAxes(from, unlike & from.split_axes()))};
}

int64_t LayoutGraph::PieceBytes(Layout layout) const {
  if (always_even_ && layout.is_plain()) return whole_bytes_ / costs_->ranks(layout.split_axes());
  if (!layout.is_plain()) return OverlapBytes(layout, Layout());
  int64_t bytes = element_bytes_;
  for (int dim = 0; const int64_t size : shape()) {
    bytes *= LargestPart(size, layout.AxesSplitting(dim++));
  }
  return bytes;
}

inline int64_t LayoutGraph::LargestPart(int64_t size, AxisSet axes) const {
  if (size >= int64_t{1} << 48) return CeilDiv(size, costs_->ranks(axes));
  // Quicker than to divide. The half keeps rounding from crossing an integer.
  return static_cast<int64_t>((static_cast<double>(size + costs_->ranks(axes)) - 0.5) *
                              costs_->share(axes));
}

int64_t LayoutGraph::LargestOn(int dim, Layout layout) const {
  const AxisSet axes = layout.AxesSplitting(dim);
  int64_t size = shape()[dim];
  if ((axes & layout.strided_axes()) == 0) return LargestPart(size, axes);
  for (int turn = 0; turn < Layout::CountAxes(axes); ++turn) {
    for (const int axis : EachAxis(axes)) {
      if (layout.turn(axis) != turn) continue;
      const int64_t groups = layout.groups(axis);
      size = groups * LargestPart(size / groups, 1U << axis);
    }
  }
  return size;
}

// On each dim both pieces start at 0, so the finer cut decides. Among patterns it is what they have
// in common only if no dim is cut otherwise in each, as in an all_to_all.
int64_t LayoutGraph::OverlapBytes(Layout a, Layout b) const {
  int64_t bytes = element_bytes_;
  const absl::Span<const int64_t> sizes = shape();
  if (a.is_plain() && b.is_plain()) {
    for (int dim = 0; dim < sizes.size(); ++dim) {
      const AxisSet of_a = a.AxesSplitting(dim);
      const AxisSet of_b = b.AxesSplitting(dim);
      bytes *= LargestPart(sizes[dim], costs_->ranks(of_a) > costs_->ranks(of_b) ? of_a : of_b);
    }
    return bytes;
  }
  if (a.is_ragged() || b.is_ragged()) {
    const Shape of_a = LargestPiece(shape(), a, costs_->mesh());
    const Shape of_b = LargestPiece(shape(), b, costs_->mesh());
    for (int dim = 0; dim < shape().size(); ++dim) bytes *= std::min(of_a[dim], of_b[dim]);
    return bytes;
  }
  for (int dim = 0; dim < shape().size(); ++dim) {
    bytes *= std::min(LargestOn(dim, a), LargestOn(dim, b));
  }
  return bytes;
}

LayoutGraph::Traffic LayoutGraph::ExchangeTraffic(Layout from, Layout to) const {
  if (!from.is_plain() || !to.is_plain() || !IsEven(from) || !IsEven(to)) {
    return {ExchangedElements({shape(), from, to}, costs_->mesh()), element_bytes_};
  }
  // Even pieces are all wanted alike, so no sender is busier than the rank that lacks the most.
  const bool conflicts = ConflictingAxes(from, to, from.AxesUnlike(to) & from.split_axes()) != 0;
  return {PieceBytes(to) - (conflicts ? 0 : OverlapBytes(from, to))};
}

// Within one dim, the busiest rank sends the larger piece or receives it, but for what it keeps. It
// keeps its share if the two cuts are independent, as tokens are of experts. Otherwise it may keep
// nothing.
LayoutGraph::Traffic LayoutGraph::RaggedTraffic(Layout from, const Move& move) const {
  const int64_t ranks = costs_->ranks(move.axes);
  const auto stays = [&](int axis) { return (move.to.AxesWith(from[axis]) & move.axes) != 0; };
  bool any_stays = false;
  for (const int axis : EachAxis(move.axes)) any_stays |= stays(axis);
  if (!any_stays) return {OverlapBytes(from, move.to), ranks - 1};
  const int64_t piece = std::max(PieceBytes(from), PieceBytes(move.to));
  for (const int left : EachAxis(move.axes)) {
    for (const int entered : EachAxis(move.axes)) {
      const Pattern before = from.pattern(left);
      const Pattern after = move.to.pattern(entered);
      const bool is_dispatch = before.is_ragged() && after.is_ragged() && before.kind != after.kind;
      if (from[left] != move.to[entered] || !is_dispatch) return {piece};
    }
  }
  return {piece, ranks - 1, ranks};
}

LayoutGraph::Traffic LayoutGraph::TrafficOf(Layout from, const Move& move) const {
  const int64_t ranks = costs_->ranks(move.axes);
  switch (move.collective) {
    case Collective::kAllGather:  // Its piece, to each of the others.
      return {PieceBytes(from), ranks - 1};
    case Collective::kReduceScatter:  // To each of the others, its term of their new piece.
      return {PieceBytes(move.to), ranks - 1};
    case Collective::kAllReduce:  // A reduce_scatter and an all_gather of the flattened piece.
      return {PieceBytes(from), 2 * (ranks - 1), ranks};
    case Collective::kAllToAll:  // To each of the others, what it holds of their new piece.
      if (from.is_ragged() || move.to.is_ragged()) return RaggedTraffic(from, move);
      return {always_even_ && from.is_plain() && move.to.is_plain() ? PieceBytes(from) / ranks
                                                                    : OverlapBytes(from, move.to),
              ranks - 1};
    case Collective::kPermute:  // Its piece, to one other.
      return {PieceBytes(from)};
    case Collective::kExchange:
      return ExchangeTraffic(from, move.to);
    case Collective::kSlice:
    case Collective::kPartition:
      break;
  }
  return {};
}

Price LayoutGraph::PriceOf(Layout from, const Move& move) const {
  if (IsLocal(move.collective)) return kStepPrice;
  const Traffic traffic = TrafficOf(from, move);
  double bytes = static_cast<double>(traffic.piece) * static_cast<double>(traffic.times);
  if (traffic.parts > 1) bytes = std::ceil(bytes / static_cast<double>(traffic.parts));
  if (move.collective != Collective::kExchange)
    return costs_->PriceOf(move.collective, move.axes, bytes);
  // One in which every rank has what it needs is local.
  return (bytes == 0 ? kStepPrice : costs_->PriceOf(move.collective, move.axes, bytes)) +
         kExchangeHandicap * kStepPrice;
}

Step LayoutGraph::StepOf(Layout from, const Move& move) const {
  Step step = {.collective = move.collective, .axes = move.axes, .from = from, .to = move.to};
  if (IsLocal(move.collective)) return step;
  const Traffic traffic = TrafficOf(from, move);
  __int128_t bytes = static_cast<__int128_t>(traffic.piece) * traffic.times;
  if (traffic.parts > 1) bytes = (bytes + traffic.parts - 1) / traffic.parts;
  step.cost.bytes =
      static_cast<int64_t>(std::min<__int128_t>(bytes, std::numeric_limits<int64_t>::max()));
  if (move.collective == Collective::kExchange && bytes == 0) return step;
  step.cost.seconds = StepSeconds(costs_->mesh(), move.collective, move.axes, step.cost.bytes);
  return step;
}

}  // namespace shardwise
