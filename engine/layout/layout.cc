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

std::optional<Layout> Layout::WithGroups(int axis, int64_t groups) const {
  if (groups < 1 || groups > kMaxGroups) return std::nullopt;
  const AxisSet strided = (strided_axes() & ~(1U << axis)) | AxisSet{groups > 1} << axis;
  Layout grouped(bits_, strided);
  int shift = 8;
  for (const int each : EachAxis(strided)) {
    const int width = kGroupBits / CountAxes(strided);
    const auto count = static_cast<uint64_t>(each == axis ? groups : this->groups(each));
    if (count >> width != 0) return std::nullopt;
    grouped.groups_ |= count << std::exchange(shift, shift + width);
  }
  return grouped;
}

AxisSet Layout::AxesGroupedUnlike(Layout other) const {
  AxisSet unlike = 0;
  for (const int axis : EachAxis(strided_axes() | other.strided_axes())) {
    unlike |= AxisSet{groups(axis) != other.groups(axis)} << axis;
  }
  return unlike;
}

uint64_t Layout::GroupsWithout(AxisSet axes) const {
  Layout rest = *this;
  for (const int axis : EachAxis(axes & strided_axes())) rest = *rest.WithGroups(axis, 1);
  return rest.groups_;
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
