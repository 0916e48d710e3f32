#include "engine/plan/reshard_bounds.h"

#include <algorithm>
#include <bit>

#include "engine/layout/digits.h"
#include "engine/layout/pieces.h"

namespace shardwise {
namespace {

// Of the even pieces of `to`, the most that every rank is sure to hold already.
double ShareKept(const CostModel& costs, const End& from, const End& to) {
  double share = 1;
  for (const int axis : EachAxis(from.layout.split_axes())) {
    const AxisSet on_dim = to.layout.AxesWith(from.layout[axis]);
    bool is_known = from.bits[axis] != 0;
    bool is_same = false;
    for (const int other : EachAxis(on_dim)) {
      is_known &= to.bits[other] != 0;
      if (other == axis && to.bits[other] == from.bits[axis]) {
        is_same = true;
      } else if ((to.bits[other] & from.bits[axis]) != 0) {
        return 0;  // They ask unlike values of one bit on some rank.
      }
    }
    if (is_known && !is_same) share *= costs.share(1U << axis);
  }
  return share;
}

// What the rank at `coordinate` needs and does not hold. Both layouts are plain.
double BytesLacking(const LayoutGraph& graph, Layout from, Layout to,
                    const Coordinate& coordinate) {
  const auto piece_of = [&](Layout layout, int dim) {
    Interval piece = {.size = graph.shape()[dim]};
    const AxisSet axes = layout.AxesSplitting(dim);
    for (int turn = 0; turn < Layout::CountAxes(axes); ++turn) {
      for (const int axis : EachAxis(axes)) {
        if (layout.turn(axis) != turn) continue;
        piece = Chunk(piece, graph.costs().ranks(1U << axis), coordinate[axis]);
      }
    }
    return piece;
  };
  int64_t needed = graph.element_bytes();
  int64_t kept = needed;
  for (int dim = 0; dim < graph.shape().size(); ++dim) {
    const Interval held = piece_of(from, dim);
    const Interval wanted = piece_of(to, dim);
    needed *= wanted.size;
    kept *= std::max<int64_t>(
        0, std::min(held.end(), wanted.end()) - std::max(held.start, wanted.start));
  }
  return static_cast<double>(needed - kept);
}

// The first rank needs the most. The last along an axis that gives up its turn holds none of it.
double MostLacking(const LayoutGraph& graph, Layout from, Layout to) {
  double most = BytesLacking(graph, from, to, {});
  for (const int axis :
       EachAxis(ConflictingAxes(from, to, from.AxesUnlike(to) & from.split_axes()))) {
    Coordinate last = {};
    last[axis] = graph.costs().ranks(1U << axis) - 1;
    most = std::max(most, BytesLacking(graph, from, to, last));
  }
  return most;
}

// By the prices of ragged steps: of the largest new piece, a rank keeps no more than its share of
// the larger one along the axes that cut otherwise.
double RaggedLacking(const LayoutGraph& graph, Layout from, Layout to) {
  AxisSet moving = 0;
  for (const int axis : EachAxis(from.split_axes())) {
    const bool reroutes = Contains(from.ragged_axes() | to.ragged_axes(), axis) &&
                          from.pattern(axis) != to.pattern(axis);
    if (from[axis] != to[axis] || reroutes) moving |= 1U << axis;
  }
  const auto piece = static_cast<double>(graph.PieceBytes(to));
  const auto held = static_cast<double>(graph.PieceBytes(from));
  return moving == 0 ? 0
                     : std::max(0.0, piece - std::max(piece, held) * graph.costs().share(moving));
}

}  // namespace

End::End(const LayoutGraph& graph, Layout layout) : layout(layout), is_even(graph.IsEven(layout)) {
  const Mesh& mesh = graph.costs().mesh();
  const TensorSpec tensor = {.shape = graph.shape(), .layout = layout};
  for (int dim = 0; dim < tensor.dims(); ++dim) {
    const auto digits = DigitsOf(tensor, dim, mesh);
    const auto is_binary = [&](Digit digit) {
      return std::has_single_bit<uint64_t>(digit.runs * mesh.size(digit.axis));
    };
    if (!digits || !std::ranges::all_of(*digits, is_binary)) continue;
    for (const auto [axis, runs] : *digits) bits[axis] = runs * (mesh.size(axis) - 1);
  }
}

Price LowerBound(const LayoutGraph& graph, const End& from, const End& to) {
  const CostModel& costs = graph.costs();
  const bool is_plain = from.layout.is_plain() && to.layout.is_plain();
  const bool may_undercut = costs.exchanges() && !(from.is_even && to.is_even) &&
                            !from.layout.is_ragged() && !to.layout.is_ragged();
  const Price usual = may_undercut ? 0 : graph.TightBound(from.layout, to.layout);
  if (is_plain && !may_undercut) return usual;
  double lacking = 0;
  if (is_plain) {
    lacking = MostLacking(graph, from.layout, to.layout);
  } else if (to.layout.is_ragged()) {
    lacking = RaggedLacking(graph, from.layout, to.layout);
  } else {
    // An uneven piece of another dim is taken at the mean.
    double piece = static_cast<double>(graph.element_bytes()) * costs.share(to.layout.split_axes());
    for (const int64_t size : graph.shape()) piece *= static_cast<double>(size);
    lacking = piece * (1 - ShareKept(costs, from, to));
  }
  return std::max(usual, (lacking > 0 ? costs.least_latency() : 0) +
                             graph.WithReductions(from.layout, to.layout, 0, lacking));
}

}  // namespace shardwise
