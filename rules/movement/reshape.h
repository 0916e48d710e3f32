// What every framework's reshape shares.
#ifndef SHARDWISE_RULES_MOVEMENT_RESHAPE_H_
#define SHARDWISE_RULES_MOVEMENT_RESHAPE_H_

#include <string_view>

#include "engine/op/call.h"

namespace shardwise {

// Adds the result that holds the elements of `tensor` in `shape`, which `argument` gave.
absl::Status AddReshaped(Call& call, const TensorSpec& tensor, std::string_view argument,
                         Shape shape);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_RESHAPE_H_
