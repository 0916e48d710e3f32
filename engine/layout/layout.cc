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

Pattern Layout::pattern(int axis) const {
  const bool is_ragged = Contains(ragged_axes(), axis);
  if (!Contains(counted_axes(), axis)) return is_ragged ? Pattern::ByToken() : Pattern();
  const int width = kCountBits / CountAxes(counted_axes());
  const int earlier = CountAxes(counted_axes() & ((1U << axis) - 1));
  return {is_ragged ? Pattern::Kind::kByExpert : Pattern::Kind::kStrided,
          static_cast<int>((groups_ >> (16 + earlier * width)) & ((uint64_t{1} << width) - 1))};
}

std::optional<Layout> Layout::WithPattern(int axis, Pattern pattern) const {
  if (pattern.count < 1 || pattern.count > kMaxGroups) return std::nullopt;
  const bool has_count = pattern.count > 1 || pattern.kind == Pattern::Kind::kByExpert;
  const AxisSet counted = (counted_axes() & ~(1U << axis)) | AxisSet{has_count} << axis;
  const AxisSet ragged = (ragged_axes() & ~(1U << axis)) | AxisSet{pattern.is_ragged()} << axis;
  Layout changed(bits_, counted | ragged << 8);
  int shift = 16;
  for (const int each : EachAxis(counted)) {
    const int width = kCountBits / CountAxes(counted);
    const auto count = static_cast<uint64_t>((each == axis ? pattern : this->pattern(each)).count);
    if (count >> width != 0) return std::nullopt;
    changed.groups_ |= count << std::exchange(shift, shift + width);
  }
  return changed;
}

std::optional<Layout> Layout::WithGroups(int axis, int64_t groups) const {
  if (groups < 1 || groups > kMaxGroups) return std::nullopt;
  return WithPattern(axis, {.count = static_cast<int>(groups)});
}

AxisSet Layout::AxesGroupedUnlike(Layout other) const {
  AxisSet unlike = 0;
  for (const int axis : EachAxis(patterned_axes() | other.patterned_axes())) {
    unlike |= AxisSet{pattern(axis) != other.pattern(axis)} << axis;
  }
  return unlike;
}

uint64_t Layout::GroupsWithout(AxisSet axes) const {
  Layout rest = *this;
  for (const int axis : EachAxis(axes & patterned_axes())) rest = *rest.WithPattern(axis, {});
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
