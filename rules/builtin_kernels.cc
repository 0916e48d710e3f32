#include "rules/builtin_kernels.h"

// Ops that work element by element.

// Ops that move elements.

// Ops that reduce.

// Ops that contract.

namespace shardwise {

void AddBuiltinKernels([[maybe_unused]] Kernels& kernels) {
  // Element by element.

  // Moving.

  // Reducing.

  // Contracting.
}

}  // namespace shardwise
