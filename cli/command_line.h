// Reads the program's arguments.
#ifndef SHARDWISE_CLI_COMMAND_LINE_H_
#define SHARDWISE_CLI_COMMAND_LINE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cli/command.h"

namespace shardwise::cli {

struct Invocation {
  const Command* command = nullptr;
  Arguments arguments;
  std::string text;  // Without a command to run: the help or the version, to print.
};

absl::StatusOr<Invocation> ParseCommandLine(int argc, const char* const* argv,
                                            absl::Span<const Command> commands,
                                            std::string_view version);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_COMMAND_LINE_H_
