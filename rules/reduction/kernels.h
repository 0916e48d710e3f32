// The reference kernels of the ops in ops.h.
#ifndef SHARDWISE_RULES_REDUCTION_KERNELS_H_
#define SHARDWISE_RULES_REDUCTION_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

void AddSumKernels(Kernels& kernels);
void AddOrderKernels(Kernels& kernels);
void AddScanKernels(Kernels& kernels);
void AddHistogramKernels(Kernels& kernels);
void AddNormalizationKernels(Kernels& kernels);
void AddLossKernels(Kernels& kernels);

// All of the above.
inline void AddReductionKernels(Kernels& kernels) {
  AddSumKernels(kernels);
  AddOrderKernels(kernels);
  AddScanKernels(kernels);
  AddHistogramKernels(kernels);
  AddNormalizationKernels(kernels);
  AddLossKernels(kernels);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_REDUCTION_KERNELS_H_
