// The functions of api/questions.h and api/validation.h, on descriptions in JSON. Every error names
// the description's file and line. answers.h writes what they give.
#ifndef SHARDWISE_API_JSON_QUESTIONS_H_
#define SHARDWISE_API_JSON_QUESTIONS_H_

#include <optional>

#include "absl/status/statusor.h"
#include "api/questions.h"
#include "api/validation.h"
#include "engine/json/document.h"

namespace shardwise {

absl::StatusOr<StrategiesAnswer> AnswerStrategies(const Engine& engine, Json description,
                                                  const StrategiesSettings& settings = {});
absl::StatusOr<SolveAnswer> AnswerSolve(const Engine& engine, Json description,
                                        const SolveSettings& settings = {});
absl::StatusOr<ReshardAnswer> AnswerReshard(Json description, const ReshardSettings& settings = {});
absl::StatusOr<ExplainAnswer> AnswerExplain(const Engine& engine, Json description,
                                            const ExplainSettings& settings = {});
// A tensor with no `to` stays where it is.
absl::StatusOr<ShowAnswer> AnswerShow(const Engine& engine, Json description,
                                      const ShowSettings& settings = {});
absl::StatusOr<DiscoverAnswer> AnswerDiscover(const Prover& prover, Json description,
                                              const DiscoverSettings& settings = {});

// `mesh` replaces a graph's own. Reading a graph counts against the time limit.
absl::StatusOr<PlanAnswer> AnswerPlan(const Engine& engine, Json description,
                                      PlanSettings settings = {},
                                      const std::optional<Mesh>& mesh = {});
absl::StatusOr<ValidateAnswer> AnswerValidate(const Prover& prover, Json description,
                                              ValidateSettings settings = {},
                                              const std::optional<Mesh>& mesh = {});

}  // namespace shardwise

#endif  // SHARDWISE_API_JSON_QUESTIONS_H_
