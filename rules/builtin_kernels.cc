#include "rules/builtin_kernels.h"

// Ops that work element by element.

#include "rules/contraction/kernels.h"
#include "rules/movement/kernels.h"
#include "rules/reduction/kernels.h"
#include "rules/training/kernels.h"

namespace shardwise {

void AddBuiltinKernels([[maybe_unused]] Kernels& kernels) {
  // Element by element.

  AddMovementKernels(kernels);

  AddReductionKernels(kernels);

  AddContractionKernels(kernels);

  AddTrainingKernels(kernels);
}

}  // namespace shardwise
