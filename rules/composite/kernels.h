// Reference kernels of the ops in ops.h that are more than their targets.
#ifndef SHARDWISE_RULES_COMPOSITE_KERNELS_H_
#define SHARDWISE_RULES_COMPOSITE_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

void AddCompositeKernels(Kernels& kernels);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_COMPOSITE_KERNELS_H_
