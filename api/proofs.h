// As answers.h, for the questions that are answered by running kernels.
#ifndef SHARDWISE_API_PROOFS_H_
#define SHARDWISE_API_PROOFS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "api/answers.h"
#include "api/plans.h"
#include "api/prover.h"

namespace shardwise {

struct ValidateAnswer {
  Mesh mesh;
  std::optional<Call> call;  // Nothing for a reshard or a graph.
  Report report;
  bool is_of_graph = false;

  // What was proven: the op's name, "reshard" or "graph".
  std::string subject() const { return call ? call->op().name : is_of_graph ? "graph" : "reshard"; }
};

struct DiscoverAnswer {
  Mesh mesh;
  Call call;
  Discovery discovery;
};

// Proves a call's strategies and solved plan, or just its `strategy`, a reshard, or a graph's plan.
absl::StatusOr<ValidateAnswer> AnswerValidate(const Prover& prover, Json description,
                                              const SolveOptions& options = {}, uint64_t seed = 0);
// Plans a graph and proves the plan. The seed is that of the search and of the data.
absl::StatusOr<ValidateAnswer> AnswerValidateGraph(const Prover& prover, Json description,
                                                   const PlanSettings& settings);
absl::StatusOr<DiscoverAnswer> AnswerDiscover(const Prover& prover, Json description,
                                              uint64_t seed = 0);

// true, false, or null where nothing could be checked.
void WriteVerdict(Verdict verdict, JsonWriter& out);

void WriteMembers(const ValidateAnswer& answer, JsonWriter& out);
void WriteMembers(const OpReport& answer, JsonWriter& out);
void WriteMembers(const DiscoverAnswer& answer, JsonWriter& out);

}  // namespace shardwise

#endif  // SHARDWISE_API_PROOFS_H_
