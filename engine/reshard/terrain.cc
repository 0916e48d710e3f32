#include "engine/reshard/terrain.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shardwise {
namespace {

// How many ranks along its dim one step along `axis` passes over.
int64_t Stride(Layout layout, int axis, const Tariff& tariff) {
  AxisSet inner = 0;
  for (const int other : EachAxis(layout.AxesWith(layout[axis]))) {
    if (layout.turn(other) > layout.turn(axis)) inner |= 1U << other;
  }
  return tariff.ranks(inner);
}

// Those of `axes` that take a turn in `from` which `to` gives to another axis. If there are any,
// some rank holds nothing of the piece that it needs.
AxisSet Clashing(Layout from, Layout to, AxisSet axes) {
  AxisSet clashing = 0;
  for (const int axis : EachAxis(axes)) {
    if (from.turn(axis) < Layout::CountAxes(to.AxesWith(from[axis]))) clashing |= 1U << axis;
  }
  return clashing;
}

}  // namespace

Terrain::Terrain(const TensorSpec& tensor, const Tariff& tariff)
    : tariff_(&tariff),
      shape_(&tensor.shape),
      element_bytes_(ByteSize(tensor.dtype)),
      whole_bytes_(element_bytes_) {
  const int64_t ranks = tariff.ranks(tariff.active_axes());
  for (const int64_t size : tensor.shape) {
    whole_bytes_ *= size;
    always_even_ = always_even_ && size % ranks == 0;
  }
}

bool Terrain::IsEven(Layout layout) const {
  if (always_even_) return true;
  for (const int axis : EachAxis(layout.split_axes())) {
    const Placement split = layout[axis];
    if (shape()[split.dim()] % tariff_->ranks(layout.AxesWith(split)) != 0) return false;
  }
  return true;
}

std::optional<Move> Terrain::Permute(Layout from, Layout to) const {
  AxisSet changed = from.AxesUnlike(to);
  if ((changed & (from.partial_axes() | to.partial_axes())) != 0 ||
      tariff_->ranks(from.split_axes()) != tariff_->ranks(to.split_axes()) || !IsEven(from)) {
    return std::nullopt;
  }
  for (const int axis : EachAxis(from.split_axes())) {
    const Placement split = from[axis];
    if (tariff_->ranks(from.AxesWith(split)) != tariff_->ranks(to.AxesWith(split))) {
      return std::nullopt;
    }
    if (!Contains(changed, axis) && from.turn(axis) > 0 &&
        Stride(from, axis, *tariff_) != Stride(to, axis, *tariff_)) {
      changed |= 1U << axis;
    }
  }
  return Move{to, Collective::kPermute, static_cast<uint8_t>(changed)};
}

int64_t Terrain::PieceBytes(Layout layout) const {
  if (always_even_) return whole_bytes_ / tariff_->ranks(layout.split_axes());
  return OverlapBytes(layout, Layout());
}

// The bytes that the first rank's pieces in the two layouts have in common.
int64_t Terrain::OverlapBytes(Layout a, Layout b) const {
  int64_t bytes = element_bytes_;
  for (int dim = 0; dim < shape().size(); ++dim) {
    const int64_t parts =
        std::max(tariff_->ranks(a.AxesSplitting(dim)), tariff_->ranks(b.AxesSplitting(dim)));
    bytes *= parts == 1 ? shape()[dim] : CeilDiv(shape()[dim], parts);
  }
  return bytes;
}

Terrain::Traffic Terrain::TrafficOf(Layout from, const Move& move) const {
  const int64_t ranks = tariff_->ranks(move.axes);
  switch (move.collective) {
    case Collective::kAllGather:
      return {PieceBytes(from), ranks - 1};
    case Collective::kReduceScatter:
      return {PieceBytes(move.to), ranks - 1};
    case Collective::kAllReduce:
      return {PieceBytes(from), 2 * (ranks - 1), ranks};
    case Collective::kAllToAll:
      return {always_even_ ? PieceBytes(from) / ranks : OverlapBytes(from, move.to), ranks - 1};
    case Collective::kPermute:
      return {PieceBytes(from)};
    case Collective::kSlice:
    case Collective::kPartition:
      break;
  }
  return {};
}

Price Terrain::PriceOf(Layout from, const Move& move) const {
  if (IsLocal(move.collective)) return kStepPrice;
  const Traffic traffic = TrafficOf(from, move);
  double bytes = static_cast<double>(traffic.piece) * static_cast<double>(traffic.times);
  if (traffic.parts > 1) bytes = std::ceil(bytes / static_cast<double>(traffic.parts));
  return tariff_->PriceOf(move.axes, bytes);
}

Step Terrain::StepOf(Layout from, const Move& move) const {
  Step step = {.collective = move.collective, .axes = move.axes, .from = from, .to = move.to};
  if (IsLocal(move.collective)) return step;
  const Traffic traffic = TrafficOf(from, move);
  __int128_t bytes = static_cast<__int128_t>(traffic.piece) * traffic.times;
  if (traffic.parts > 1) bytes = (bytes + traffic.parts - 1) / traffic.parts;
  step.cost.bytes =
      static_cast<int64_t>(std::min<__int128_t>(bytes, std::numeric_limits<int64_t>::max()));
  step.cost.seconds = tariff_->Seconds(move.axes, step.cost.bytes);
  return step;
}

// The bytes are those of a tensor that could be cut anywhere; padding only adds to them.
Price Terrain::LowerBound(Layout from, Layout to, AxisSet open) const {
  const AxisSet unlike = from.AxesUnlike(to);
  const AxisSet split = from.split_axes();
  const AxisSet pending = from.partial_axes();
  const AxisSet to_split = to.split_axes();
  const AxisSet placed = unlike & ~open;
  const AxisSet to_reduce = placed & pending;
  const AxisSet clashing = Clashing(from, to, unlike & split);
  const AxisSet to_move = (placed & split) | clashing;
  Price bound = (placed & to.partial_axes()) != 0 ? kStepPrice : 0;
  if ((to_reduce | to_move) == 0) return bound + ((placed & to_split) != 0 ? kStepPrice : 0);

  // Some rank must receive all of its new piece but what it holds already.
  const auto whole = static_cast<double>(whole_bytes_);
  const double piece = whole * tariff_->share(to_split | open);
  double bytes = clashing != 0 ? piece : piece - piece * tariff_->share(to_move);
  if (!always_even_ && open == 0) {
    bytes = std::max(bytes, static_cast<double>(PieceBytes(to) - OverlapBytes(from, to)));
  }
  if (to_move != 0) bound += tariff_->latency(to_move) + kStepPrice;
  if (to_reduce != 0) {
    // An element's n terms take n - 1 sends to meet, and its value one more to each other holder.
    const double least =
        whole * tariff_->share(tariff_->active_axes() & ~(pending & ~unlike & ~open));
    const auto terms = static_cast<double>(tariff_->ranks(to_reduce));
    bytes = (terms - 1) * least + std::max(bytes, piece - least);
    bound += tariff_->latency(to_reduce) + kStepPrice;
  }
  return bound + bytes;
}

// Take a dim where axes clash. A path either has a permute, and then other steps must take away the
// cuts that dims have too many; or the axes that are there leave before the right ones arrive.
// Every such step sends all but its own share of a piece that is at least the smallest.
Price Terrain::SharpBound(Layout from, Layout to) const {
  const Price plain = LowerBound(from, to);
  const AxisSet unlike = from.AxesUnlike(to);
  const AxisSet clashing = Clashing(from, to, unlike & from.split_axes());
  if (clashing == 0 || from.partial_axes() != 0) return plain;
  const auto whole = static_cast<double>(whole_bytes_);
  const double least = whole * tariff_->share(tariff_->active_axes());
  const double piece = whole * tariff_->share(to.split_axes());
  const Price first_step = tariff_->latency(unlike & from.split_axes()) + kStepPrice;
  const auto in_two_steps = [&](double pieces) {
    return first_step + tariff_->least_latency() + kStepPrice + std::max(piece, pieces * least);
  };

  double kept = 1;
  Price without_permute = 0;
  for (AxisSet rest = from.split_axes(); rest != 0;) {
    const Placement split = from[std::countr_zero(rest)];
    const AxisSet here = from.AxesWith(split);
    const AxisSet there = to.AxesWith(split);
    rest &= ~here;
    if (tariff_->ranks(there) % tariff_->ranks(here) != 0) {
      kept *= std::min(0.5, tariff_->share(here) / tariff_->share(there));
    }
    if ((here & clashing) == 0) continue;
    const double leaving = tariff_->share(here & unlike);
    const double arriving = tariff_->share(there & unlike);
    const Price then_slicing = first_step + kStepPrice + piece / arriving * (1 - leaving);
    without_permute =
        std::max(without_permute, std::min(then_slicing, in_two_steps(2 - leaving - arriving)));
  }
  return kept == 1 ? plain : std::max(plain, std::min(without_permute, in_two_steps(2 - kept)));
}

}  // namespace shardwise
