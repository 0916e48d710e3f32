// Reference kernels for the ops of moe/ops.h.
#ifndef SHARDWISE_MOE_KERNELS_H_
#define SHARDWISE_MOE_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

// Gating, the token ops and grouped matmul.
void AddExpertKernels(Kernels& kernels);
void AddFusedNpuKernels(Kernels& kernels);

// All of the above.
inline void AddMoeKernels(Kernels& kernels) {
  AddExpertKernels(kernels);
  AddFusedNpuKernels(kernels);
}

}  // namespace shardwise

#endif  // SHARDWISE_MOE_KERNELS_H_
