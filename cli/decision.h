// A decision, as people read it.
#ifndef SHARDWISE_CLI_DECISION_H_
#define SHARDWISE_CLI_DECISION_H_

#include "api/answers.h"
#include "cli/output.h"

namespace shardwise::cli {

// Its tensors, steps and cost, below a title.
void PrintDecision(const Decision& decision, const Mesh& mesh, Output& out);

// One rank's pieces and program.
void PrintLocal(const LocalAnswer& local, const Call& call, Output& out);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_DECISION_H_
