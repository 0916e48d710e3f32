// The search for the cheapest path between two layouts.
//
// It is A* with an incumbent. The path of direct moves is the first one to beat, and often meets
// the lower bound, so that no search runs. Otherwise layouts are expanded in the order of their
// price so far plus their lower bound, and each is also finished by direct moves, which may give a
// better incumbent. The search ends when no open layout's bound is below the incumbent's price.
// An exchange does at once all that is not a reduction, so it is tried only as a way to finish.
#ifndef SHARDWISE_ENGINE_RESHARD_SEARCH_H_
#define SHARDWISE_ENGINE_RESHARD_SEARCH_H_

#include <cstdint>
#include <limits>

#include "absl/container/inlined_vector.h"
#include "engine/reshard/layout_graph.h"

namespace shardwise {

class Reached;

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

// The path of direct moves, with a lower bound on all paths.
Path DirectPath(const LayoutGraph& graph, Layout from, Layout to);
// The same. It always ends, but takes from the budget where it must count an exchange.
Path DirectPath(const LayoutGraph& graph, Layout from, Layout to, Budget& budget);

// Makes `path`, which leads from `from` to `to`, the cheapest. It stops short, with a higher bound,
// once no path can cost less than `ceiling` or the budget is spent. Searches for one goal may
// share `learnt`, in which each leaves its bounds on the rest of the way.
void Improve(const LayoutGraph& graph, Layout from, Layout to, Price ceiling, Budget& budget,
             Path& path, Reached* learnt = nullptr);

// The plan that follows `path`. `from` and `to` may place axes of one rank, which `path` leaves R.
ReshardPlan PlanOf(const LayoutGraph& graph, Layout from, Layout to, const Path& path);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_SEARCH_H_
