// Shape inference as data: the "outputs" of docs/rule-files.md, or what a rule's factors imply.
#ifndef SHARDWISE_ENGINE_RULEFILE_RESULTS_H_
#define SHARDWISE_ENGINE_RULEFILE_RESULTS_H_

#include "absl/status/statusor.h"
#include "engine/json/document.h"
#include "engine/rulefile/rule.h"

namespace shardwise {

// From a list with an entry for each result.
absl::StatusOr<InferFn> ReadResults(Json json, const Schema& schema);

// Checks the inputs against the rule's factors, or that they broadcast. The results are those of
// `stated` if there is one, and otherwise follow from the rule. Null if neither says anything.
InferFn InferenceFor(const WrittenRule& rule, InferFn stated);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RULEFILE_RESULTS_H_
