// The reference kernels of the ops in ops.h.
#ifndef SHARDWISE_RULES_CONTRACTION_KERNELS_H_
#define SHARDWISE_RULES_CONTRACTION_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

void AddMatmulKernels(Kernels& kernels);

// All of the above.
inline void AddContractionKernels(Kernels& kernels) { AddMatmulKernels(kernels); }

}  // namespace shardwise

#endif  // SHARDWISE_RULES_CONTRACTION_KERNELS_H_
