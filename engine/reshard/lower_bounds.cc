// What any path between two layouts must cost. A bound that is too high hides the cheapest path, so
// each comes with its proof, and tests/search holds the searches to brute force.
//
// All of them rest on three facts:
//   - A step's bytes are those of its busiest rank, so no rank sends or receives more.
//   - A byte costs at least 1, its price on the fastest axis.
//   - Padding only adds bytes, so a bound may take the tensor to divide evenly.
//
// An exchange is not padded, so on uneven pieces it may cost a little less than a bound. The direct
// path always tries one, and nothing without one is ever missed.
#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/reshard/layout_graph.h"

namespace shardwise {

[[gnu::flatten]] Price LayoutGraph::Bound(Layout from, Layout to, AxisSet open,
                                          bool is_padded) const {
  const AxisSet unlike = from.AxesUnlike(to);
  // An open axis may yet get the placement that it has at the other end...
  const AxisSet changing = unlike & ~open;
  const AxisSet to_reduce = changing & from.partial_axes();
  // ...but not if its turn is taken already.
  const bool is_strided = !from.is_plain() || !to.is_plain();
  const AxisSet conflicting =
      is_strided ? 0 : ConflictingAxes(from, to, unlike & from.split_axes());
  AxisSet to_move = (changing & from.split_axes()) | conflicting;
  // Among strides, only an axis that leaves its dim is sure to take elements from a rank. A
  // change to or from a ragged split is priced at least as that is.
  for (const int axis : EachAxis(is_strided ? to_move : 0)) {
    const bool reroutes = Contains(from.ragged_axes() | to.ragged_axes(), axis) &&
                          from.pattern(axis) != to.pattern(axis);
    if (from[axis] == to[axis] && !reroutes) to_move &= ~(1U << axis);
  }

  // Only a partition makes an axis pending, and it does nothing else.
  Price bound = (changing & to.partial_axes()) != 0 ? kStepPrice : 0;
  // With nothing to send, one slice makes all the new splits.
  if ((to_reduce | to_move) == 0) {
    return bound + ((changing & to.split_axes()) != 0 ? kStepPrice : 0);
  }

  // A rank receives all of its new piece but what it holds already. The piece is smallest if every
  // open axis splits it. Without a conflict, `to_move` only cut the old piece finer.
  const auto whole = static_cast<double>(whole_bytes_);
  const double new_piece = whole * costs_->share(to.split_axes() | open);
  double bytes = conflicting != 0 ? new_piece : new_piece - new_piece * costs_->share(to_move);
  // Where pieces are uneven, the first rank's is the largest, and may lack more than that.
  if (is_padded && !is_strided) {
    bytes = std::max(bytes, static_cast<double>(PieceBytes(to) - OverlapBytes(from, to)));
  }
  // The axis of the largest latency is in some step, which takes at least as long.
  if (to_move != 0) bound += costs_->latency(to_move) + kStepPrice;
  return bound + (to_reduce == 0 ? bytes : WithReductions(from, to, open, bytes));
}

Price LayoutGraph::WithReductions(Layout from, Layout to, AxisSet open, double bytes) const {
  const AxisSet unlike = from.AxesUnlike(to);
  const AxisSet to_reduce = unlike & ~open & from.partial_axes();
  if (to_reduce == 0) return bytes;
  const auto whole = static_cast<double>(whole_bytes_);
  const double new_piece = whole * costs_->share(to.split_axes() | open);

  // At best the ranks share out the work of reducing, each taking `portion` of the tensor. Those
  // along an axis that stays pending hold other terms, and cannot help each other.
  const AxisSet stays_pending = from.partial_axes() & ~unlike & ~open;
  const double portion = whole * costs_->share(costs_->active_axes() & ~stays_pending);
  // An element's n terms take n - 1 sends to meet. Those bring a rank no element that it had no
  // term of, so the bytes above come on top; and so does what other ranks reduced of its new piece.
  const auto terms = static_cast<double>(costs_->ranks(to_reduce));
  bytes = (terms - 1) * portion + std::max(bytes, new_piece - portion);
  // No step both reduces and undoes a split, so the two latencies add up.
  return costs_->latency(to_reduce) + kStepPrice + bytes;
}

Price LayoutGraph::ExchangeAtLeast(Layout from, const Move& exchange) const {
  // Among strides the overlap is only the most that the pieces can have in common.
  const auto kept = static_cast<double>(OverlapBytes(from, exchange.to));
  const auto needed = static_cast<double>(PieceBytes(exchange.to));
  // The holders of its piece share out what is asked of that.
  const double asked = static_cast<double>(PieceBytes(from)) *
                       costs_->share(exchange.to.split_axes()) / costs_->share(from.split_axes());
  const double bytes = std::floor(std::max(needed, asked * (1 - 0x1p-48)) - kept);
  return bytes <= 0 ? 0 : costs_->PriceOf(Collective::kExchange, exchange.axes, bytes);
}

// LowerBound allows for one collective that delivers each new piece. Where axes conflict, only a
// permute can be that collective. So this bounds the paths with a permute and those without, and
// takes the lesser.
//
// Both use that a step which takes a cut into n parts off a dim sends at least 1 - 1/n of a piece,
// and that several steps which do it between them send no less.
Price LayoutGraph::TightBound(Layout from, Layout to) const {
  const Price plain = LowerBound(from, to);
  if (costs_->exchanges() || !from.is_plain() || !to.is_plain()) return plain;
  const AxisSet unlike = from.AxesUnlike(to);
  const AxisSet conflicting = ConflictingAxes(from, to, unlike & from.split_axes());
  // A reduce_scatter is one more way for an axis to arrive on a dim, which the proof leaves out.
  if (conflicting == 0 || from.partial_axes() != 0) return plain;

  const auto whole = static_cast<double>(whole_bytes_);
  const double smallest_piece = whole * costs_->share(costs_->active_axes());
  const double new_piece = whole * costs_->share(to.split_axes());
  // The step in which the slowest axis leaves its place.
  const Price leaving_step = costs_->latency(unlike & from.split_axes()) + kStepPrice;
  // That step and any other, which together send so many pieces. Some rank needs all of its own.
  const auto two_collectives = [&](double pieces) {
    return leaving_step + costs_->least_latency() + kStepPrice +
           std::max(new_piece, pieces * smallest_piece);
  };

  double surplus_share = 1;  // One over the parts that must come off the dims, permute or not.
  Price without_permute = 0;
  for (AxisSet rest = from.split_axes(); rest != 0;) {
    const Placement split = from[std::countr_zero(rest)];
    const AxisSet old_axes = from.AxesWith(split);
    const AxisSet new_axes = to.AxesWith(split);
    rest &= ~old_axes;
    // A permute keeps a dim's count of parts and a slice multiplies it. If neither leads to the new
    // count, a cut comes off: into two parts at least, and into as many as the dim has too many.
    if (costs_->ranks(new_axes) % costs_->ranks(old_axes) != 0) {
      surplus_share *= std::min(0.5, costs_->share(old_axes) / costs_->share(new_axes));
    }
    if ((old_axes & conflicting) == 0) continue;

    // Without a permute, the wrong axes leave this dim in one step and the right ones arrive in a
    // later one, for an all_to_all never splits a dim that it leaves.
    const double leaving = costs_->share(old_axes & unlike);
    const double arriving = costs_->share(new_axes & unlike);
    // A slice is free, but until then a rank holds a piece that is so much larger.
    const Price by_slice = leaving_step + kStepPrice + new_piece / arriving * (1 - leaving);
    // An all_to_all sends 1 - arriving of a piece, after the 1 - leaving of the first step.
    const Price by_all_to_all = two_collectives(2 - leaving - arriving);
    // Every such dim must be put right, so the dearest one counts.
    without_permute = std::max(without_permute, std::min(by_slice, by_all_to_all));
  }
  // One permute and some slices may be all it takes.
  if (surplus_share == 1) return plain;
  // The permute sends a whole piece, and taking off the surplus cuts 1 - surplus_share of one.
  const Price with_permute = two_collectives(2 - surplus_share);
  return std::max(plain, std::min(without_permute, with_permute));
}

}  // namespace shardwise
