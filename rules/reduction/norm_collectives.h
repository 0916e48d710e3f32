// Rewrites for norm layers whose statistics span dims that are split. Forward, they share the mean
// and then the squared deviations; backward, the two sums that the gradient flows through.
#ifndef SHARDWISE_RULES_REDUCTION_NORM_COLLECTIVES_H_
#define SHARDWISE_RULES_REDUCTION_NORM_COLLECTIVES_H_

#include "engine/op/rows.h"

namespace shardwise::reduction {

// For layer, RMS, group and batch norm alike.
extern const Rewrite kSplitNormLayer;
extern const Rewrite kSplitNormLayerBackward;

}  // namespace shardwise::reduction

#endif  // SHARDWISE_RULES_REDUCTION_NORM_COLLECTIVES_H_
