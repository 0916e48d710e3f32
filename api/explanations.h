// As answers.h, for explanations. docs/json.md has their keys.
#ifndef SHARDWISE_API_EXPLANATIONS_H_
#define SHARDWISE_API_EXPLANATIONS_H_

#include <cstdint>
#include <optional>
#include <variant>

#include "absl/status/statusor.h"
#include "api/answers.h"
#include "engine/explain/explain.h"

namespace shardwise {

struct ExplainedCall {
  Mesh mesh;
  Objective objective = Objective::kSeconds;
  Explanation explanation;
  // The share of the rank that was asked for; or else, to show a rewrite, of one with offsets.
  std::optional<LocalAnswer> local;
};

using ExplainAnswer = std::variant<ExplainedCall, ReshardAnswer>;

// For an op's description or a reshard's.
absl::StatusOr<ExplainAnswer> AnswerExplain(const Engine& engine, Json description,
                                            const SolveOptions& options = {},
                                            std::optional<int64_t> rank = std::nullopt);

void WriteMembers(const ExplainAnswer& answer, JsonWriter& out);

}  // namespace shardwise

#endif  // SHARDWISE_API_EXPLANATIONS_H_
