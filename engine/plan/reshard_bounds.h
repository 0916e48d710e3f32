// Lower bounds on the reshards of one tensor, quick enough for millions of pairs of layouts.
//
// The searches' own bounds say nothing of a change of stride, and an exchange of uneven pieces may
// cost less than they do. These hold there too, and rest on what some rank has to receive.
#ifndef SHARDWISE_ENGINE_PLAN_RESHARD_BOUNDS_H_
#define SHARDWISE_ENGINE_PLAN_RESHARD_BOUNDS_H_

#include <array>
#include <cstdint>

#include "engine/reshard/layout_graph.h"

namespace shardwise {

// One end of a reshard.
struct End {
  // `layout` has R on every axis of one rank.
  End(const LayoutGraph& graph, Layout layout);

  Layout layout;
  bool is_even;
  // For each axis that splits, which bits of the index along its dim it takes; or none, where the
  // dim's cuts are not all at powers of two.
  std::array<uint64_t, kMaxAxes> bits = {};
};

Price LowerBound(const LayoutGraph& graph, const End& from, const End& to);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_RESHARD_BOUNDS_H_
