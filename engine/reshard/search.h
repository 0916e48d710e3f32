// The search for the cheapest path through a terrain: A*, from the direct path as the one to beat.
#ifndef SHARDWISE_ENGINE_RESHARD_SEARCH_H_
#define SHARDWISE_ENGINE_RESHARD_SEARCH_H_

#include <cstdint>
#include <limits>

#include "absl/container/inlined_vector.h"
#include "engine/reshard/terrain.h"

namespace shardwise {

struct Path {
  absl::InlinedVector<Move, 4> moves;
  Price price = 0;
  // No path costs less. It equals `price` once that is proven the cheapest.
  Price bound = 0;

  bool is_cheapest() const { return !IsCheaper(bound, price); }
};

// How many more moves searches may look at.
using Budget = int64_t;

inline constexpr Budget kUnlimited = std::numeric_limits<Budget>::max();

// The path of direct moves, with the terrain's lower bound.
Path DirectPath(const Terrain& terrain, Layout from, Layout to);

// Makes `path`, which leads from `from` to `to`, the cheapest. It stops short, with a higher bound,
// once no path can cost less than `ceiling` or the budget is spent.
void Improve(const Terrain& terrain, Layout from, Layout to, Price ceiling, Budget& budget,
             Path& path);

// The plan that follows `path`. `from` and `to` may place axes of one rank, which `path` leaves R.
ReshardPlan PlanOf(const Terrain& terrain, Layout from, Layout to, const Path& path);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_SEARCH_H_
