// What the token ops share with each other, and with their forms for a device.
#ifndef SHARDWISE_MOE_TOKENS_H_
#define SHARDWISE_MOE_TOKENS_H_

#include "engine/op/strategies.h"

namespace shardwise {

// Few enough that tokens share experts.
inline constexpr int64_t kSimulatedExperts = 4;

// The rows in which a pending reduction passes through the gradient of unpermute.
void UnpermuteGradAlgebra(const Call& call, Strategies& s);

}  // namespace shardwise

#endif  // SHARDWISE_MOE_TOKENS_H_
