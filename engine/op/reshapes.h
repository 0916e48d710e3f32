// How the dims of two shapes with equally many elements go together.
#ifndef SHARDWISE_ENGINE_OP_RESHAPES_H_
#define SHARDWISE_ENGINE_OP_RESHAPES_H_

#include "absl/functional/function_ref.h"
#include "engine/layout/shape.h"

namespace shardwise {

// A reshape regroups runs of dims that hold equally many elements. A piece is one stretch of its
// run only if the run's leading dim is the split one, so this visits each pair of leading dims.
// Dims of size 1 pair only with each other. The shapes must not be empty.
void ForEachLeadingPair(const Shape& before, const Shape& after,
                        absl::FunctionRef<void(int from, int to)> visit);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_RESHAPES_H_
