// torch_npu's ops. Those that route tokens to experts are in moe/. docs/torch-npu.md says what they
// mean.
#ifndef SHARDWISE_RULES_NPU_OPS_H_
#define SHARDWISE_RULES_NPU_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

void AddNpuFusedOps(OpList& ops);
void AddNpuAttentionOps(OpList& ops);
void AddNpuMatmulOps(OpList& ops);
void AddNpuGroupedMatmulOps(OpList& ops);
void AddNpuTrainingOps(OpList& ops);
void AddNpuTensorOps(OpList& ops);

// Some are adapters, so they come after ATen's.
inline void AddNpuOps(OpList& ops) {
  AddNpuFusedOps(ops);
  AddNpuAttentionOps(ops);
  AddNpuMatmulOps(ops);
  AddNpuGroupedMatmulOps(ops);
  AddNpuTrainingOps(ops);
  AddNpuTensorOps(ops);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_NPU_OPS_H_
