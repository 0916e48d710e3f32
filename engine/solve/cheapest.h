// The search for a call's cheapest strategy: best first, over a row for one axis after another.
//
// Axes cannot be solved apart, since a piece's size and so every cost depends on all of them. But
// the lower bound of a leg holds for rows on only some axes, and it sets most strategies aside
// before any path is searched for.
#ifndef SHARDWISE_ENGINE_SOLVE_CHEAPEST_H_
#define SHARDWISE_ENGINE_SOLVE_CHEAPEST_H_

#include <cstdint>
#include <limits>

#include "engine/op/program.h"
#include "engine/op/rows.h"
#include "engine/solve/legs.h"

namespace shardwise {

inline constexpr int kMaxRows = std::numeric_limits<uint16_t>::max();

struct Cheapest {
  Strategy strategy;
  bool exact = true;
};

// All-R does as well as a row that splits nothing and meets no pending reduction where it is.
bool CanBeatReplicating(absl::Span<const Placement> row, int axis, absl::Span<const Leg> legs);

Cheapest FindCheapest(const Rows& rows, const Tariff& tariff, Legs& legs);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_CHEAPEST_H_
