// Reference kernels for the ops of moe/ops.h.
#ifndef SHARDWISE_MOE_KERNELS_H_
#define SHARDWISE_MOE_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

void AddMoeKernels(Kernels& kernels);

}  // namespace shardwise

#endif  // SHARDWISE_MOE_KERNELS_H_
