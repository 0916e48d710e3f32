// What every framework's reshape shares.
#ifndef SHARDWISE_RULES_MOVEMENT_RESHAPE_H_
#define SHARDWISE_RULES_MOVEMENT_RESHAPE_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/op/call.h"

namespace shardwise {

// Adds the result that holds the elements of `tensor` in `shape`, which `argument` gave.
absl::Status AddReshaped(Call& call, const TensorSpec& tensor, std::string_view argument,
                         Shape shape);

// A reshape regroups runs of dims that hold equally many elements. A piece is one stretch of its
// run only if the run's leading dim is the split one, so this visits each pair of leading dims.
// Dims of size 1 pair only with each other. The shapes must not be empty.
void ForEachLeadingPair(const Shape& before, const Shape& after,
                        absl::FunctionRef<void(int from, int to)> visit);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_RESHAPE_H_
