// The program's commands. Each has a file of its name, and a place in main.cc's list.
#ifndef SHARDWISE_CLI_COMMANDS_H_
#define SHARDWISE_CLI_COMMANDS_H_

#include "cli/command.h"

namespace shardwise::cli {

Command OpsCommand();
Command StrategiesCommand();
Command SolveCommand();
Command ReshardCommand();
Command ExplainCommand();
Command ShowCommand();
Command ValidateCommand();
Command DiscoverCommand();
Command TestCommand();
Command PlanCommand();

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_COMMANDS_H_
