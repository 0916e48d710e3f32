// Ops defined without recompiling. docs/rule-files.md has the format.
#ifndef SHARDWISE_ENGINE_RULEFILE_RULE_FILE_H_
#define SHARDWISE_ENGINE_RULEFILE_RULE_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/json/document.h"
#include "engine/op/program.h"
#include "engine/op/registry.h"

namespace shardwise {

// One entry of a rule file's "ops".
struct OpEntry {
  // The op of the registry whose rule it replaces; `def` then has just that. Null for a new op.
  const Op* existing = nullptr;
  OpDef def;
  Schema schema;
  const Op* lender = nullptr;  // The op whose kernel it runs.
};

// Checks the file's version, and returns its list of entries.
absl::StatusOr<Json> ReadRuleFile(Json file);

// `infer` stands in for the entry's "outputs", if it is given. `registry` must outlive the entry's
// functions.
absl::StatusOr<OpEntry> ReadOpEntry(const Registry& registry, Json json, InferFn infer = nullptr);

// The call of `lender` on the same arguments, by position.
absl::StatusOr<Call> BindLike(const Op& lender, const Call& call);

// A rule file, laid out for people, that gives the call's op these strategies as its rows. The call
// has no entries: a form over lists has no rule of its own.
std::string RuleFileText(const Call& call, absl::Span<const Strategy> strategies);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RULEFILE_RULE_FILE_H_
