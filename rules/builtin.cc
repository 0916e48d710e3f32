#include "rules/builtin.h"

// Ops that work element by element.

#include "rules/contraction/ops.h"
#include "rules/movement/ops.h"
#include "rules/reduction/ops.h"
#include "rules/training/ops.h"

namespace shardwise {

void AddBuiltinOps([[maybe_unused]] OpList& ops) {
  // Element by element.

  AddMovementOps(ops);

  AddReductionOps(ops);

  AddContractionOps(ops);

  AddTrainingOps(ops);
}

}  // namespace shardwise
