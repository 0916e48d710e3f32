#include "rules/builtin_kernels.h"

#include "rules/composite/kernels.h"
#include "rules/contraction/kernels.h"
#include "rules/elementwise/kernels.h"
#include "rules/movement/kernels.h"
#include "rules/npu/kernels.h"
#include "rules/reduction/kernels.h"
#include "rules/training/kernels.h"

namespace shardwise {

void AddBuiltinKernels(Kernels& kernels) {
  AddElementwiseKernels(kernels);
  AddMovementKernels(kernels);
  AddReductionKernels(kernels);
  AddContractionKernels(kernels);
  AddCompositeKernels(kernels);
  AddTrainingKernels(kernels);
  AddNpuKernels(kernels);
  ExtendToComplexNumbers(kernels);
}

}  // namespace shardwise
