#include "rules/builtin.h"

// Ops that work element by element.

#include "rules/movement/ops.h"

#include "rules/reduction/ops.h"

// Ops that contract.

#include "rules/training/ops.h"

namespace shardwise {

void AddBuiltinOps([[maybe_unused]] OpList& ops) {
  // Element by element.

  AddMovementOps(ops);

  AddReductionOps(ops);

  // Contracting.

  AddTrainingOps(ops);
}

}  // namespace shardwise
