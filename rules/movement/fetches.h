// Ops that move elements along a dim that is split. Each rank fetches the box that its piece of the
// result shows, mostly from its neighbours.
#ifndef SHARDWISE_RULES_MOVEMENT_FETCHES_H_
#define SHARDWISE_RULES_MOVEMENT_FETCHES_H_

#include "engine/op/infer.h"
#include "engine/op/strategies.h"

namespace shardwise {

// With Features::collectives, a row for each of `dims` that splits every tensor on it.
void SplitAndFetch(const Call& call, Strategies& s, DimSet dims, const Rewrite& rewrite);

// The dims that constant_pad_nd changes.
DimSet PaddedDims(const Call& call);

extern const Rewrite kFetchPadded;
extern const Rewrite kFetchRolled;  // For a roll that names its dims, or has one.
extern const Rewrite kFetchFlipped;
extern const Rewrite kFetchJoined;     // cat.
extern const Rewrite kFetchParts;      // split and split_with_sizes.
extern const Rewrite kFetchSlice;      // slice and narrow.
extern const Rewrite kFetchIntoSlice;  // slice_backward and slice_scatter.

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_FETCHES_H_
