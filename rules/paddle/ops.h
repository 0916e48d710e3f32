// Paddle's ops. Its moe_combine is in moe/.
#ifndef SHARDWISE_RULES_PADDLE_OPS_H_
#define SHARDWISE_RULES_PADDLE_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

// They come after ATen's ops, which some of them adapt.
void AddPaddleTensorOps(OpList& ops);
void AddPaddleOptimiserOps(OpList& ops);

inline void AddPaddleOps(OpList& ops) {
  AddPaddleTensorOps(ops);
  AddPaddleOptimiserOps(ops);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_PADDLE_OPS_H_
