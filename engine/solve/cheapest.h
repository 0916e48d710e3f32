// The search for a call's cheapest strategy: best first, over a row for one axis after another.
//
// Axes cannot be solved apart, since a piece's size and so every cost depends on all of them. But
// a reshard's lower bound holds when only some axes have rows, whatever rows the others get. The
// sum of those bounds so bounds every strategy that begins with these rows, and it sets most
// strategies aside before any path is searched for.
#ifndef SHARDWISE_ENGINE_SOLVE_CHEAPEST_H_
#define SHARDWISE_ENGINE_SOLVE_CHEAPEST_H_

#include <cstdint>
#include <limits>

#include "engine/op/program.h"
#include "engine/op/rows.h"
#include "engine/solve/slot_reshards.h"

namespace shardwise {

inline constexpr int kMaxRows = std::numeric_limits<uint16_t>::max();

struct Cheapest {
  Strategy strategy;
  bool exact = true;
};

// False for a row that splits nothing, and is pending only where the fixed layouts are not. An
// input gets to such a placement by way of R, and a result leaves it by way of R or of a reduction,
// so all-R on that axis costs no more, and wins the tie.
bool CanBeatReplicating(absl::Span<const Placement> row, int axis,
                        absl::Span<const SlotReshard> reshards);

Cheapest FindCheapest(const Rows& rows, const CostModel& costs, SlotReshards& reshards);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_CHEAPEST_H_
