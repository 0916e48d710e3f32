// Keeps a command from writing over what it reads, or two things to one file.
#ifndef SHARDWISE_CLI_OVERWRITE_H_
#define SHARDWISE_CLI_OVERWRITE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cli/command.h"

namespace shardwise::cli {

// The outputs are standard output and the files of `arguments` that are written. The inputs are
// `files`, where "-" is standard input, and the files of `arguments` that are read. It sees through
// links of both kinds. Devices and pipes hold nothing to lose, so they may be shared.
absl::Status CheckNothingIsOverwritten(const Arguments& arguments,
                                       absl::Span<const std::string> files = {});

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_OVERWRITE_H_
