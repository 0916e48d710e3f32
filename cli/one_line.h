// Descriptions that are typed on the command line:
//
//   mm --mesh dp=2,tp=4 'bf16[4096,1024]@S(0),R' 'bf16[1024,8192]@R,S(1)'
//   --mesh 4 'f32[8,8]@S(0)' --to 'S(1)'
#ifndef SHARDWISE_CLI_ONE_LINE_H_
#define SHARDWISE_CLI_ONE_LINE_H_

#include <string>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "engine/interop/printed.h"

namespace shardwise::cli {

// The JSON description that the operands, --mesh and --to state. It is a reshard's if the first
// operand is a tensor.
absl::StatusOr<std::string> OneLineDescription(const Arguments& arguments);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_ONE_LINE_H_
