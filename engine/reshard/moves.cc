#include "engine/reshard/moves.h"

#include <bit>

namespace shardwise {
namespace {

Move MakeMove(Collective collective, AxisSet axes, Layout to) {
  return {to, collective, static_cast<uint8_t>(axes)};
}

unsigned DimsSplitBy(Layout layout, AxisSet axes) {
  unsigned dims = 0;
  for (const int axis : EachAxis(axes)) dims |= 1U << layout[axis].dim();
  return dims;
}

// Splits by as many of `axes`, which are R in `layout`, as can take their turn in `goal` now.
// Returns those.
AxisSet SplitTowards(Layout& layout, AxisSet axes, Layout goal) {
  AxisSet placed = 0;
  for (AxisSet waiting = axes & goal.split_axes(), before = 0; waiting != before;) {
    before = waiting;
    for (const int axis : EachAxis(before)) {
      const AxisSet outer = layout.AxesWith(goal[axis]);
      if (Layout::CountAxes(outer) != goal.turn(axis) || (outer & layout.AxesUnlike(goal)) != 0) {
        continue;
      }
      std::optional<Layout> split = layout.With(axis, goal[axis], goal.turn(axis));
      if (Contains(goal.patterned_axes(), axis))
        split = split->WithPattern(axis, goal.pattern(axis));
      if (!split) continue;  // There is room once the strides that are to go have gone.
      layout = *split;
      placed |= 1U << axis;
      waiting &= ~placed;
    }
  }
  return placed;
}

// An all_to_all enters no dim that it leaves, unless that is ragged at one end.
bool IsAllToAll(Layout from, Layout to, AxisSet axes) {
  const unsigned ragged = DimsSplitBy(from, from.ragged_axes()) | DimsSplitBy(to, to.ragged_axes());
  return (DimsSplitBy(from, axes) & DimsSplitBy(to, axes) & ~ragged) == 0;
}

AxisSet NextSubset(AxisSet subset, AxisSet of) { return (subset - 1) & of; }

}  // namespace

Move DirectMove(const LayoutGraph& graph, Layout from, Layout to) {
  const AxisSet unlike = from.AxesUnlike(to);
  const AxisSet to_reduce = unlike & from.partial_axes();
  const AxisSet to_move = WithInnerAxes(from, unlike & from.split_axes());
  // Slices go first and reductions next, for both make the pieces smaller for what follows.
  Layout next = from;
  if (const AxisSet axes = SplitTowards(next, unlike & ~to_reduce & ~to_move, to)) {
    return MakeMove(Collective::kSlice, axes, next);
  }
  if (to_reduce != 0) {
    const Layout reduced = from.WithoutInnermost(to_reduce);
    next = reduced;
    const AxisSet axes = SplitTowards(next, to_reduce, to);
    if (axes == 0) return MakeMove(Collective::kAllReduce, to_reduce, reduced);
    for (const int axis : EachAxis(to_reduce & ~axes)) next = next.With(axis, from[axis], 0);
    return MakeMove(Collective::kReduceScatter, axes, next);
  }
  const AxisSet to_partition = unlike & to.partial_axes();
  if (to_move == 0) return MakeMove(Collective::kPartition, to_partition, to);
  if (const auto permute = graph.Permute(from, to.WithoutInnermost(to_partition))) return *permute;
  const Layout gathered = from.WithoutInnermost(to_move);
  next = gathered;
  if (SplitTowards(next, to_move, to) == to_move && IsAllToAll(from, next, to_move)) {
    return MakeMove(Collective::kAllToAll, to_move, next);
  }
  return MakeMove(Collective::kAllGather, to_move, gathered);
}

MoveGenerator::MoveGenerator(const LayoutGraph& graph, Layout start, Layout goal)
    : graph_(graph), goal_(goal) {
  const Shape& shape = graph.shape();
  const int64_t ranks = graph.costs().ranks(graph.costs().active_axes());
  const Dims named = DimsSplitBy(start, start.split_axes()) | DimsSplitBy(goal, goal.split_axes());
  for (int dim = 1; dim < shape.size(); ++dim) {
    for (int earlier = 0; earlier < dim && !Contains(named, dim); ++earlier) {
      if (Contains(named, earlier)) continue;
      if (shape[dim] == shape[earlier] ||
          (shape[dim] % ranks == 0 && shape[earlier] % ranks == 0)) {
        equivalent_before_[dim] = 1U << earlier;
      }
    }
  }
}

// Dims are filled from the lowest up, so that each arrangement comes up once.
bool MoveGenerator::ForEachSplitting(const Splitting& splitting, Layout layout, AxisSet placed,
                                     int first_dim, Dims in_use, const Visit& visit) const {
  const AxisSet open = splitting.axes & ~placed;
  if (open == 0 || !visit.is_promising(splitting.least, layout.WithoutInnermost(open), open)) {
    return true;
  }
  for (int dim = first_dim; dim < graph_.shape().size(); ++dim) {
    if (Contains(splitting.closed, dim)) continue;
    if (!Contains(in_use, dim) && (equivalent_before_[dim] & ~in_use) != 0) continue;
    const Placement split = Placement::Shard(dim);
    const int turn = Layout::CountAxes(layout.AxesWith(split));
    for (const int axis : EachAxis(open)) {
      const AxisSet axes = placed | 1U << axis;
      const Layout next = layout.WithoutInnermost(1U << axis).With(axis, split, turn);
      const bool is_complete = axes == splitting.axes;
      if ((is_complete || !splitting.all_or_none) && visit.is_promising(splitting.least, next, 0) &&
          !visit.move(MakeMove(splitting.collective, axes, next))) {
        return false;
      }
      if (!is_complete && !ForEachSplitting(splitting, next, axes, dim, in_use | 1U << dim, visit))
        return false;
    }
  }
  return true;
}

bool MoveGenerator::ForEachUnsplitting(Layout from, Dims in_use, const Visit& visit) const {
  const CostModel& costs = graph_.costs();
  const double piece = from.is_ragged() ? 0 : static_cast<double>(graph_.PieceBytes(from));
  const AxisSet split = from.split_axes();
  for (AxisSet axes = split; axes != 0; axes = NextSubset(axes, split)) {
    // Without its inner axes, an axis would gather stretches that do not touch.
    if (WithInnerAxes(from, axes) != axes) continue;
    const Layout gathered = from.WithoutInnermost(axes);
    const Splitting all_to_all = {Collective::kAllToAll, axes, true, DimsSplitBy(from, axes),
                                  costs.latency(axes) + piece - piece * costs.share(axes)};
    if (!visit.move(MakeMove(Collective::kAllGather, axes, gathered)) ||
        !ForEachSplitting(all_to_all, gathered, 0, 0, in_use, visit)) {
      return false;
    }
    // It is worth sending rows back to their tokens before a reduction, which can then scatter.
    Layout routed = gathered;
    if ((axes & goal_.ragged_axes()) != 0 && SplitTowards(routed, axes, goal_) == axes &&
        routed != from && IsAllToAll(from, routed, axes) &&
        !visit.move(MakeMove(Collective::kAllToAll, axes, routed))) {
      return false;
    }
  }
  return true;
}

bool MoveGenerator::ForEachReduction(Layout from, Dims in_use, const Visit& visit) const {
  const AxisSet pending = from.partial_axes();
  for (AxisSet axes = pending; axes != 0; axes = NextSubset(axes, pending)) {
    if (!visit.move(MakeMove(Collective::kAllReduce, axes, from.WithoutInnermost(axes))))
      return false;
  }
  // An R axis that is to split between two pending ones can join them, and save a step's latency.
  // On a cluster it also lends its links to a tensor that it cannot split.
  const CostModel& costs = graph_.costs();
  if ((Layout::CountAxes(pending) >= 2 && costs.latency(pending) > 0) ||
      costs.is_timed_on_cluster()) {
    const AxisSet whole = costs.active_axes() & ~pending & ~from.split_axes();
    for (AxisSet axes = whole; axes != 0; axes = NextSubset(axes, whole)) {
      Layout next = from;
      for (const int axis : EachAxis(axes))
        next = next.With(axis, from[std::countr_zero(pending)], 0);
      if (!visit.move(MakeMove(Collective::kPartition, axes, next))) return false;
    }
  }
  const Splitting scatter = {Collective::kReduceScatter, pending, false, 0, costs.least_latency()};
  return ForEachSplitting(scatter, from, 0, 0, in_use, visit);
}

// Assigns the `free` axes to `dims`, so that each is cut into as many pieces as in `from`. The
// lowest of `dims` has `parts` so far.
bool MoveGenerator::ForEachPermute(Layout from, Layout permuted, AxisSet free, Dims dims,
                                   int64_t parts, Price least, const Visit& visit) const {
  if (dims == 0) return permuted == from || visit.move(*graph_.Permute(from, permuted));
  const CostModel& costs = graph_.costs();
  const Placement split = Placement::Shard(std::countr_zero(dims));
  const int64_t wanted = costs.ranks(from.AxesWith(split));
  if (parts == wanted)
    return ForEachPermute(from, permuted, free, dims & (dims - 1), 1, least, visit);
  if (!visit.is_promising(least, permuted, free)) return true;
  for (const int axis : EachAxis(free)) {
    const int64_t more = parts * costs.ranks(1U << axis);
    if (more <= wanted && !ForEachPermute(from, permuted.With(axis, split), free & ~(1U << axis),
                                          dims, more, least, visit)) {
      return false;
    }
  }
  return true;
}

bool MoveGenerator::ForEachMove(Layout from, std::optional<Collective> last,
                                const Visit& visit) const {
  const AxisSet split = from.split_axes();
  const AxisSet not_pending = graph_.costs().active_axes() & ~from.partial_axes();
  const Dims in_use = DimsSplitBy(from, split);
  const bool may_permute =
      last != Collective::kPermute && split != 0 && from.is_plain() && graph_.IsEven(from);
  return ForEachUnsplitting(from, in_use, visit) &&
         (from.partial_axes() == 0 || ForEachReduction(from, in_use, visit)) &&
         (last == Collective::kSlice ||
          ForEachSplitting({Collective::kSlice, not_pending & ~split, false, 0, 0}, from, 0, 0,
                           in_use, visit)) &&
         (!may_permute || ForEachPermute(from, from.WithoutInnermost(split), not_pending, in_use, 1,
                                         graph_.costs().least_latency() +
                                             static_cast<double>(graph_.PieceBytes(from)),
                                         visit));
}

}  // namespace shardwise
