// One statement of a rule file's rule, read and ready to call the words of engine/op/strategies.h.
#ifndef SHARDWISE_ENGINE_RULEFILE_CLAUSE_H_
#define SHARDWISE_ENGINE_RULEFILE_CLAUSE_H_

#include <functional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/json/document.h"
#include "engine/op/formula.h"
#include "engine/op/strategies.h"

namespace shardwise {

// A rule, as it runs on one call.
struct RuleRun {
  Strategies& strategies;
  Evaluator evaluator;
  int repeats = 0;  // Of all its loops.
};

using Clause = std::function<absl::Status(RuleRun&)>;

// The rewrite that a row names. It must live as long as the op.
using RewriteFinder = std::function<absl::StatusOr<const Rewrite*>(std::string_view name)>;

// The clause that `read_body` gives, run for each value of the variables of a "for", where a "when"
// holds. Either may be absent. `read_body` is told of the variables.
absl::StatusOr<Clause> ReadGuarded(
    Json loops, Json when, FormulaNames names,
    absl::FunctionRef<absl::StatusOr<Clause>(const FormulaNames&)> read_body);

// An entry of "rows".
absl::StatusOr<Clause> ReadRow(Json json, const FormulaNames& names, const RewriteFinder& find);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RULEFILE_CLAUSE_H_
