// Reference kernels for the ops of rules/npu/ops.h.
#ifndef SHARDWISE_RULES_NPU_KERNELS_H_
#define SHARDWISE_RULES_NPU_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

void AddNpuKernels(Kernels& kernels);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_NPU_KERNELS_H_
