// The optimiser's problem in the format of the ASPLOS 2025 contest on intra-operator parallelism:
//
//   {"problem": {"name", "nodes": {"intervals", "costs", "usages"}, "edges": {"nodes", "costs"},
//                "usage_limit"}}
#ifndef SHARDWISE_ENGINE_WIRE_IOPDDL_H_
#define SHARDWISE_ENGINE_WIRE_IOPDDL_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/json/input.h"
#include "engine/optimise/problem.h"

namespace shardwise {

// Such files run to hundreds of megabytes, mostly of repeated tables. This holds the text of one
// table at a time, and each distinct table once. The problem has passed CheckProblem.
absl::StatusOr<optimise::Problem> ReadProblem(TextInput input);

std::string ProblemText(const optimise::Problem& problem);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_WIRE_IOPDDL_H_
