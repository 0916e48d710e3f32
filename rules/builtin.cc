#include "rules/builtin.h"

// Ops that work element by element.

// Ops that move elements.

// Ops that reduce.

// Ops that contract.

namespace shardwise {

void AddBuiltinOps([[maybe_unused]] OpList& ops) {
  // Element by element.

  // Moving.

  // Reducing.

  // Contracting.
}

}  // namespace shardwise
