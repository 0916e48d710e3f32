// Reference kernels for the ops of rules/paddle/ops.h. An adapter needs none.
#ifndef SHARDWISE_RULES_PADDLE_KERNELS_H_
#define SHARDWISE_RULES_PADDLE_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

// `kernels` must have ATen's, which some of these run.
void AddPaddleKernels(Kernels& kernels);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_PADDLE_KERNELS_H_
