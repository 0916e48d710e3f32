// The layouts of one tensor on one mesh, seen as a graph: what a move between two costs, and a
// lower bound on any path between two. Layouts here leave every axis of one rank R.
#ifndef SHARDWISE_ENGINE_RESHARD_LAYOUT_GRAPH_H_
#define SHARDWISE_ENGINE_RESHARD_LAYOUT_GRAPH_H_

#include <cstdint>
#include <optional>

#include "engine/layout/tensor_spec.h"
#include "engine/reshard/cost_model.h"
#include "engine/reshard/reshard.h"

namespace shardwise {

// A step, from a layout that the context gives.
struct Move {
  Layout to;
  Collective collective = Collective::kSlice;
  uint8_t axes = 0;
};

// `axes`, and those that split the same dims after them.
AxisSet WithInnerAxes(Layout layout, AxisSet axes);

// Those of `axes` that take a turn on a dim in `from` which `to` gives to another axis. The two
// axes index the same cut independently, so without strides some rank holds nothing of the piece
// that it needs.
inline AxisSet ConflictingAxes(Layout from, Layout to, AxisSet axes) {
  AxisSet conflicting = 0;
  for (const int axis : EachAxis(axes)) {
    if (from.turn(axis) < Layout::CountAxes(to.AxesWith(from[axis]))) conflicting |= 1U << axis;
  }
  return conflicting;
}

class LayoutGraph {
 public:
  // Both must outlive it.
  LayoutGraph(const TensorSpec& tensor, const CostModel& costs);

  const CostModel& costs() const { return *costs_; }
  const Shape& shape() const { return *shape_; }
  int64_t element_bytes() const { return element_bytes_; }

  // Whether all ranks hold pieces of one shape.
  bool IsEven(Layout layout) const;
  // Of the first rank's piece, which is the largest.
  int64_t PieceBytes(Layout layout) const;
  // The move that only trades pieces, if `to` has the same ones as `from`.
  std::optional<Move> Permute(Layout from, Layout to) const;

  // The move that makes all the splits of `to` at once. The two must have the same pending axes.
  static Move Exchange(Layout from, Layout to);

  // The move's weight in a search, and the same move as a step with its exact cost.
  Price PriceOf(Layout from, const Move& move) const;
  Step StepOf(Layout from, const Move& move) const;

  // ---- Lower bounds on the price of any path. lower_bounds.cc proves them.

  // The `open` axes are not placed yet at one end, where they read as R. It holds whatever
  // placements they get, as long as they take their turns after the others.
  Price LowerBound(Layout from, Layout to, AxisSet open = 0) const {
    return Bound(from, to, open, !always_even_ && open == 0);
  }
  // The same, as if the tensor divided evenly.
  Price QuickBound(Layout from, Layout to, AxisSet open) const {
    return Bound(from, to, open, false);
  }
  // Where some rank must receive `bytes` of which it has no term, with no latency for those.
  Price WithReductions(Layout from, Layout to, AxisSet open, double bytes) const;
  // On that one move, from what the first rank lacks and what it has to give.
  Price ExchangeAtLeast(Layout from, const Move& exchange) const;
  // With no open axes. It takes longer, and is higher where splits must trade places without an
  // exchange.
  Price TightBound(Layout from, Layout to) const;

 private:
  // The busiest rank sends `piece * times / parts` bytes, rounded up.
  struct Traffic {
    int64_t piece = 0;
    int64_t times = 1;
    int64_t parts = 1;
  };

  Price Bound(Layout from, Layout to, AxisSet open, bool is_padded) const;
  Traffic TrafficOf(Layout from, const Move& move) const;
  Traffic ExchangeTraffic(Layout from, Layout to) const;
  Traffic RaggedTraffic(Layout from, const Move& move) const;
  int64_t LargestPart(int64_t size, AxisSet axes) const;
  // The first rank's size on a dim that is not ragged.
  int64_t LargestOn(int dim, Layout layout) const;
  // What the first rank's pieces in the two layouts have in common.
  int64_t OverlapBytes(Layout a, Layout b) const;

  const CostModel* costs_;
  const Shape* shape_;
  int64_t element_bytes_;
  int64_t whole_bytes_;
  // Whether every layout is even, which spares the arithmetic of padding.
  bool always_even_ = true;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_LAYOUT_GRAPH_H_
