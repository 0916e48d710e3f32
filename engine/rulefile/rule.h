// A rule as data: the keys "factors", "rows", "linear_in" and so on of docs/rule-files.md.
#ifndef SHARDWISE_ENGINE_RULEFILE_RULE_H_
#define SHARDWISE_ENGINE_RULEFILE_RULE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/json/document.h"
#include "engine/json/writer.h"
#include "engine/op/program.h"
#include "engine/rulefile/clause.h"

namespace shardwise {

struct WrittenRule {
  RuleFn rule;
  // What the rule implies of the shapes.
  std::string factors;
  bool is_pointwise = false;
};

struct RuleContext {
  // If given, the ops that a rewrite names must be in it.
  const Registry* registry = nullptr;
  // If given, it stands in for the rule's "rewrites".
  RewriteFinder find_rewrite;
};

// Refuses an operand that `schema` lacks.
absl::StatusOr<WrittenRule> ReadRule(Json json, const Schema& schema,
                                     const RuleContext& context = {});

// The rule that lists these strategies of the first axis as its rows.
void WriteRule(const Call& call, absl::Span<const Strategy> strategies, JsonWriter& out);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RULEFILE_RULE_H_
