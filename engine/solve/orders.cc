#include "engine/solve/orders.h"

#include <algorithm>

namespace shardwise {
namespace {

// All the orders of kMaxExactAxes axes, so that an exact search loses none.
constexpr size_t kMostOrders = 24;

// Whether axes that split in this order take the turns that they have in `layout`.
bool Agrees(const AxisOrder& order, int axes, Layout layout) {
  Layout rebuilt;
  for (int i = 0; i < axes; ++i) rebuilt = rebuilt.With(order[i], layout[order[i]]);
  return rebuilt == layout.WithoutGroups();
}

}  // namespace

absl::InlinedVector<AxisOrder, 2> OrdersToTry(absl::Span<const SlotReshard> reshards,
                                              const CostModel& costs) {
  AxisOrder natural = {};
  int count = 0;
  for (const int axis : EachAxis(costs.active_axes())) natural[count++] = axis;
  absl::InlinedVector<AxisOrder, 2> orders = {natural};
  const auto include = [&orders](const AxisOrder& order) {
    if (orders.size() < kMostOrders &&
        std::find(orders.begin(), orders.end(), order) == orders.end()) {
      orders.push_back(order);
    }
  };
  for (const SlotReshard& reshard : reshards) {
    const Layout layout = reshard.fixed_active;
    if (layout.InDefaultOrder()) continue;
    AxisOrder order = natural;
    if (costs.is_exact()) {
      while (std::next_permutation(order.begin(), order.begin() + count)) {
        if (Agrees(order, count, layout)) include(order);
      }
    } else {
      const auto turn = [layout](int axis) {
        return layout[axis].is_shard() ? layout.turn(axis) : kMaxAxes;
      };
      std::stable_sort(order.begin(), order.begin() + count,
                       [&](int a, int b) { return turn(a) < turn(b); });
      include(order);
    }
  }
  return orders;
}

}  // namespace shardwise
