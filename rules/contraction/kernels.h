// The reference kernels of the ops in ops.h.
#ifndef SHARDWISE_RULES_CONTRACTION_KERNELS_H_
#define SHARDWISE_RULES_CONTRACTION_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

// A copy of a 2-d tensor, with its dims swapped.
Tensor Transposed(const Tensor& matrix);

void AddMatmulKernels(Kernels& kernels);
void AddAttentionKernels(Kernels& kernels);
void AddConvolutionKernels(Kernels& kernels);
void AddResamplingKernels(Kernels& kernels);
void AddLinalgKernels(Kernels& kernels);

// All the families above.
inline void AddContractionKernels(Kernels& kernels) {
  AddMatmulKernels(kernels);
  AddAttentionKernels(kernels);
  AddConvolutionKernels(kernels);
  AddResamplingKernels(kernels);
  AddLinalgKernels(kernels);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_CONTRACTION_KERNELS_H_
