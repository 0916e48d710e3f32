// As answers.h, for graphs and for contest problems. docs/planning.md has their answers.
#ifndef SHARDWISE_API_PLANS_H_
#define SHARDWISE_API_PLANS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/answers.h"
#include "engine/optimise/optimiser.h"
#include "engine/plan/plan.h"
#include "engine/wire/graph.h"

namespace shardwise {

// What is given here replaces what the description says.
struct PlanSettings {
  PlanOptions options;  // Its device is not read.
  std::optional<Mesh> mesh;
  std::optional<double> flops;
  std::optional<double> memory_bandwidth;
  std::optional<int64_t> rank;  // Whose share of each node to add.
  bool strict = false;          // Refuse an op that has no rule.
};

struct PlanQuestion {
  GraphDescription description;
  PlanOptions options;  // The time that reading took is off the limit.
};

struct PlanAnswer {
  PlanQuestion question;
  Plan plan;
  std::vector<LocalAnswer> locals;  // For each node, if a rank was asked for.

  const Graph& graph() const { return question.description.graph; }
};

absl::StatusOr<PlanQuestion> ReadPlanQuestion(const Registry& registry, Json description,
                                              const PlanSettings& settings);

// That nothing fits is an answer, and no error.
absl::StatusOr<PlanAnswer> AnswerPlan(const Engine& engine, Json description,
                                      const PlanSettings& settings = {});

// Why a plan that does not fit is given all the same.
std::string MisfitText(const Plan& plan, int64_t memory_limit);

void WriteMembers(const PlanAnswer& answer, JsonWriter& out);
// The answer to a contest problem.
void WriteProblemAnswer(const optimise::Result& result, std::string& text);

}  // namespace shardwise

#endif  // SHARDWISE_API_PLANS_H_
