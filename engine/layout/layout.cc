#include "engine/layout/layout.h"

namespace shardwise {

Layout Layout::Without(AxisSet axes) const {
  Layout rest = WithoutInnermost(axes);
  for (const int removed : EachAxis(axes & split_axes())) {
    for (const int kept : EachAxis(AxesWith((*this)[removed]) & ~axes)) {
      if (turn(kept) > turn(removed)) rest.bits_ -= uint64_t{1} << (8 * kept + kTurnShift);
    }
  }
  return rest;
}

bool Layout::InDefaultOrder() const {
  for (const int axis : EachAxis(split_axes())) {
    const AxisSet to_the_left = AxesWith((*this)[axis]) & ((1U << axis) - 1);
    if (turn(axis) != CountAxes(to_the_left)) return false;
  }
  return true;
}

bool Layout::MixesReductions() const {
  const AxisSet pending = partial_axes();
  if (pending == 0) return false;
  const AxisSet linear =
      AxesWith(Placement::Partial(Reduce::kSum)) | AxesWith(Placement::Partial(Reduce::kAvg));
  return pending != linear && pending != AxesWith((*this)[std::countr_zero(pending)]);
}

absl::InlinedVector<int, kMaxAxes> SplitOrder(Layout layout, int dim) {
  const AxisSet axes = layout.AxesSplitting(dim);
  absl::InlinedVector<int, kMaxAxes> order(Layout::CountAxes(axes));
  for (const int axis : EachAxis(axes)) order[layout.turn(axis)] = axis;
  return order;
}

}  // namespace shardwise
