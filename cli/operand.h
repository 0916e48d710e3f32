// An operand on the command line: arguments as engine/op/value_text.h has them, among which may
// stand what a framework printed.
//
//   "Spec(f32[16, 8](S(0)R))"   "f32[16,8]@PartitionSpec('dp', None)"   "size=torch.Size([8, 16])"
#ifndef SHARDWISE_CLI_OPERAND_H_
#define SHARDWISE_CLI_OPERAND_H_

#include <string_view>

#include "absl/status/status.h"
#include "engine/layout/mesh.h"
#include "engine/op/value.h"

namespace shardwise::cli {

// Appends the arguments in `operand` to `request`.
absl::Status ParseOperand(std::string_view operand, const Mesh& mesh, Request& request);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_OPERAND_H_
