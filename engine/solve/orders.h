// The orders in which a strategy's axes may split.
#ifndef SHARDWISE_ENGINE_SOLVE_ORDERS_H_
#define SHARDWISE_ENGINE_SOLVE_ORDERS_H_

#include <array>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "engine/solve/slot_reshards.h"

namespace shardwise {

// The axes of two or more ranks, in the order that they split.
using AxisOrder = std::array<uint8_t, kMaxAxes>;

// Left to right, then every order that agrees with a reshard's fixed layout that is not left to
// right. On more axes than searches are exact for, one such order for each.
absl::InlinedVector<AxisOrder, 2> OrdersToTry(absl::Span<const SlotReshard> reshards,
                                              const CostModel& costs);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_ORDERS_H_
