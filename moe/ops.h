// The ops of a mixture-of-experts model. docs/moe.md says what they mean.
#ifndef SHARDWISE_MOE_OPS_H_
#define SHARDWISE_MOE_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

// Choosing experts for each token.
void AddGatingOps(OpList& ops);
// Sorting tokens by expert and back, and the gradients of that.
void AddTokenOps(OpList& ops);
// The same for inference, under torch_npu's other numbering.
void AddRoutingOps(OpList& ops);
// The same by the order of the rows, for models that route with a sort and indexing.
void AddOrderedRowOps(OpList& ops);
// The experts' matrix products.
void AddGroupedMmOps(OpList& ops);
// The gradient of unpermute as torch_npu's device kernel has it. It comes after the token ops.
void AddNpuUnpermuteGradOps(OpList& ops);

// All of the above.
inline void AddMoeOps(OpList& ops) {
  AddGatingOps(ops);
  AddTokenOps(ops);
  AddRoutingOps(ops);
  AddOrderedRowOps(ops);
  AddGroupedMmOps(ops);
  AddNpuUnpermuteGradOps(ops);
}

}  // namespace shardwise

#endif  // SHARDWISE_MOE_OPS_H_
