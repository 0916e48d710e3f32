// Convolution and pooling on a split spatial dim. Each rank fetches the halo that its windows reach
// into, runs the op on an excerpt, and keeps its own piece of what comes out.
#ifndef SHARDWISE_RULES_CONTRACTION_HALO_H_
#define SHARDWISE_RULES_CONTRACTION_HALO_H_

#include "engine/op/call.h"
#include "engine/op/rows.h"

namespace shardwise {

// The dims that `kHalo` can split, of a convolution, a sliding pool, or the gradient of one. That
// is each spatial dim, but for one that a lone window of a convolution covers.
DimSet HaloDims(const Call& call);

// Its row splits one of those dims in every tensor that has it.
extern const Rewrite kHalo;

}  // namespace shardwise

#endif  // SHARDWISE_RULES_CONTRACTION_HALO_H_
