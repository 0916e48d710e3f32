#include "rules/builtin_kernels.h"

// Ops that work element by element.

#include "rules/movement/kernels.h"

#include "rules/reduction/kernels.h"

// Ops that contract.

#include "rules/training/kernels.h"

namespace shardwise {

void AddBuiltinKernels([[maybe_unused]] Kernels& kernels) {
  // Element by element.

  AddMovementKernels(kernels);

  AddReductionKernels(kernels);

  // Contracting.

  AddTrainingKernels(kernels);
}

}  // namespace shardwise
