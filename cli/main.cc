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
#include "engine/base/status.h"
#include "engine/json/input.h"

namespace shardwise::cli {
namespace {

constexpr Flag kRules = {"--rules", "FILE", "Add or override the ops of a rule file",
                         /*may_repeat=*/true};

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
  ASSIGN_OR_RETURN(const std::unique_ptr<Service> service, Service::Create());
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
