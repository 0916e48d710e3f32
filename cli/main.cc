#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "api/version.h"
#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/files.h"
#include "cli/flags.h"
#include "cli/overwrite.h"
#include "engine/base/status.h"
#include "engine/json/input.h"

namespace shardwise::cli {
namespace {

absl::Status LoadRules(const Arguments& arguments, Service& service) {
  if (!arguments.Has(kRules)) return absl::OkStatus();
  for (const std::string& path : arguments.Values(kRules)) {
    ASSIGN_OR_RETURN(TextInput file, TextInput::Open(path));
    RETURN_IF_ERROR(service.LoadRules(std::move(file)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Exit> Run(int argc, const char* const* argv, Streams& streams) {
  std::vector<Command> commands = {
      OpsCommand(),  StrategiesCommand(), SolveCommand(),    ReshardCommand(), ExplainCommand(),
      ShowCommand(), ValidateCommand(),   DiscoverCommand(), TestCommand(),    PlanCommand(),
  };
  for (Command& command : commands) command.flags.push_back(kRules);
  ASSIGN_OR_RETURN(const Invocation invocation, ParseCommandLine(argc, argv, commands, kVersion));
  if (invocation.command == nullptr) {
    streams.out.buffer() = invocation.text;
    return Exit::kFine;
  }
  RETURN_IF_ERROR(CheckNothingIsOverwritten(invocation.arguments));
  // A file seldom asks the same question twice.
  ASSIGN_OR_RETURN(const std::unique_ptr<Service> service, Service::Create({.cache_capacity = 0}));
  RETURN_IF_ERROR(LoadRules(invocation.arguments, *service));
  Context context(*service, streams);
  return invocation.command->run(invocation.arguments, context);
}

[[noreturn]] void RunOutOfMemory() {
  WriteAll(STDERR_FILENO, "error: out of memory\n");
  _exit(static_cast<int>(Exit::kBadInput));
}

Exit Main(int argc, const char* const* argv) {
  // A write that fails is then an error to handle, and not the end of the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::set_new_handler(RunOutOfMemory);

  Streams streams;
  absl::StatusOr<Exit> outcome = Run(argc, argv, streams);
  streams.out.Flush();
  // A reader that closed its pipe has all that it wanted.
  if (const int error = streams.out.error(); error != 0 && error != EPIPE) {
    errno = error;
    outcome = FileError("<stdout>", "write");
  }
  if (!outcome.ok()) streams.Complain(outcome.status());
  return outcome.value_or(Exit::kBadInput);
}

}  // namespace
}  // namespace shardwise::cli

int main(int argc, char** argv) { return static_cast<int>(shardwise::cli::Main(argc, argv)); }
