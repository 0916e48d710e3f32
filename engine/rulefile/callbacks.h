// Shape inference and rules written in another language, which answers in JSON.
#ifndef SHARDWISE_ENGINE_RULEFILE_CALLBACKS_H_
#define SHARDWISE_ENGINE_RULEFILE_CALLBACKS_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise {

// {"op", "schema", "args": {NAME: value}, "outputs"}, with tensors as {"shape", "dtype"}. There are
// no placements, and no outputs before they are inferred. A derived form has its op's schema.
std::string CallText(const Call& call);

// It answers in JSON. `more` is empty, or a JSON object with the rest of the question. A language
// that cannot take a Call is given CallText, with the members of `more` added.
using TextCallback =
    std::function<absl::StatusOr<std::string>(const Call& call, const std::string& more)>;

// The callback answers with what a rule file has under "outputs", and under "rule". For the
// first it may give a rule instead, whose factors then imply the results.
InferFn InferenceBy(TextCallback callback);
// Where a rank needs a rewrite that a row names, the callback is asked again, with the members
// "rewrite" and "local" of docs/rule-files.md, and its answer's "rewrites" must then have it.
RuleFn RuleBy(TextCallback callback);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RULEFILE_CALLBACKS_H_
