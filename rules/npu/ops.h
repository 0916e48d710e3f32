// torch_npu's ops. Those of a mixture of experts are in moe/.
#ifndef SHARDWISE_RULES_NPU_OPS_H_
#define SHARDWISE_RULES_NPU_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

void AddNpuOps(OpList& ops);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_NPU_OPS_H_
