// Reference kernels of the ops that move elements.
#ifndef SHARDWISE_RULES_MOVEMENT_KERNELS_H_
#define SHARDWISE_RULES_MOVEMENT_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

// Those where shapes and plain arguments say where each element goes.
void AddShapeKernels(Kernels& kernels);
// Those where tensors of indices say it.
void AddIndexKernels(Kernels& kernels);
// Those that read the same bytes as another dtype.
void AddBitViewKernels(Kernels& kernels);
// Those that trade pixels for channels.
void AddPatchKernels(Kernels& kernels);

inline void AddMovementKernels(Kernels& kernels) {
  AddShapeKernels(kernels);
  AddIndexKernels(kernels);
  AddPatchKernels(kernels);
  AddBitViewKernels(kernels);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_KERNELS_H_
