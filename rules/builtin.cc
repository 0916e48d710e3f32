#include "rules/builtin.h"

#include "rules/composite/ops.h"
#include "rules/contraction/ops.h"
#include "rules/elementwise/ops.h"
#include "rules/movement/ops.h"
#include "rules/npu/ops.h"
#include "rules/reduction/ops.h"
#include "rules/training/ops.h"

namespace shardwise {

void AddBuiltinOps(OpList& ops) {
  AddElementwiseOps(ops);
  AddMovementOps(ops);
  AddReductionOps(ops);
  AddContractionOps(ops);
  AddCompositeOps(ops);
  AddTrainingOps(ops);
  AddNpuOps(ops);
}

}  // namespace shardwise
