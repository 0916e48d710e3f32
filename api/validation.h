// The abilities that run kernels on a simulated mesh, in the manner of questions.h. With them come
// Prover, whose ValidateAll proves whole ops on their samples, and the simulator's Executor.
#ifndef SHARDWISE_API_VALIDATION_H_
#define SHARDWISE_API_VALIDATION_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "api/prover.h"  // IWYU pragma: export
#include "api/questions.h"
#include "engine/sim/collectives.h"  // IWYU pragma: export
#include "engine/sim/executor.h"     // IWYU pragma: export

namespace shardwise {

// ---- validate

struct ValidateSettings {
  Objective objective = Objective::kSeconds;
  bool strict = false;
  bool no_rule = false;
  uint64_t seed = 0;  // Of the data, and of a graph's search.
  KernelFn kernel;    // For a call: it stands in for that of the op.
  // For a graph. The settings above replace those of their names, and its rank is not read.
  PlanSettings plan;
  Features features;
  std::shared_ptr<const Cluster> cluster;
};

struct ValidateAnswer {
  Mesh mesh;
  std::optional<Call> call;  // Nothing for a reshard or a graph.
  Report report;
  bool is_of_graph = false;
  std::optional<Mesh> to_mesh;  // A reshard's.

  // What was proven: the op's name, "reshard" or "graph".
  std::string subject() const { return call ? call->op().name : is_of_graph ? "graph" : "reshard"; }
};

// Proves a call's strategies and solved plan, or just its claim, a reshard, or a graph's plan.
absl::StatusOr<ValidateAnswer> AnswerValidate(const Prover& prover, AnyDescription description,
                                              const ValidateSettings& settings = {});

// ---- discover

struct DiscoverSettings {
  uint64_t seed = 0;
  KernelFn kernel;  // It stands in for that of the op.
};

struct DiscoverAnswer {
  Mesh mesh;
  Call call;
  Discovery discovery;
};

// Finds a call's strategies by running it, and holds its rule to them.
absl::StatusOr<DiscoverAnswer> AnswerDiscover(const Prover& prover, CallDescription description,
                                              const DiscoverSettings& settings = {});

}  // namespace shardwise

#endif  // SHARDWISE_API_VALIDATION_H_
