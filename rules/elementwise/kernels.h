// Reference kernels of the ops in ops.h.
#ifndef SHARDWISE_RULES_ELEMENTWISE_KERNELS_H_
#define SHARDWISE_RULES_ELEMENTWISE_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

// All the families below, and the pointwise ones.
void AddElementwiseKernels(Kernels& kernels);

void AddCreationKernels(Kernels& kernels);
void AddRandomKernels(Kernels& kernels);

// Teaches complex numbers to some of the kernels so far, of any family. The rest refuse them.
void ExtendToComplexNumbers(Kernels& kernels);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_ELEMENTWISE_KERNELS_H_
