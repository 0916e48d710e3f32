// What the token ops share with their forms for a device.
#ifndef SHARDWISE_MOE_TOKENS_H_
#define SHARDWISE_MOE_TOKENS_H_

#include "engine/op/strategies.h"

namespace shardwise {

// The rows in which a pending reduction passes through the gradient of unpermute.
void UnpermuteGradAlgebra(const Call& call, Strategies& s);

}  // namespace shardwise

#endif  // SHARDWISE_MOE_TOKENS_H_
