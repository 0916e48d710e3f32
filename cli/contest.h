// shardwise plan --iopddl: the optimiser alone, on a problem of the ASPLOS 2025 contest.
#ifndef SHARDWISE_CLI_CONTEST_H_
#define SHARDWISE_CLI_CONTEST_H_

#include "absl/status/statusor.h"
#include "api/questions.h"
#include "cli/command.h"
#include "cli/context.h"

namespace shardwise::cli {

// The problem is in the one operand's file. Of the settings, only those of the search are read.
absl::StatusOr<Exit> SolveContestProblem(const Arguments& arguments, PlanSettings settings,
                                         Context& context);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_CONTEST_H_
