// Arguments on one line, much as Python writes them:
//
//   bf16[4096,1024]@S(0),R, [f32[4], None], [2, -1], 0.5, True, dtype=int64, mode="floor"
//
// A tensor is a dtype and a shape, with its placements after an @.
#ifndef SHARDWISE_ENGINE_OP_VALUE_TEXT_H_
#define SHARDWISE_ENGINE_OP_VALUE_TEXT_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/op/scanner.h"
#include "engine/op/value.h"

namespace shardwise {

// Reads one value. `axes` is the mesh's count of axes, and so of placements after an @.
absl::StatusOr<Value> ParseValue(Scanner& scanner, int axes = 1);

// Appends the arguments in `text` to `request`.
absl::Status ParseArguments(std::string_view text, int axes, Request& request);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_VALUE_TEXT_H_
