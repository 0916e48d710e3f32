// Why a decision is what it is.
#ifndef SHARDWISE_ENGINE_EXPLAIN_EXPLAIN_H_
#define SHARDWISE_ENGINE_EXPLAIN_EXPLAIN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/explain/obstacles.h"
#include "engine/explain/runners_up.h"
#include "engine/solve/solve.h"

namespace shardwise {

inline constexpr int kMostExplainedEntries = 8;

// The fallback has no rule to explain, and a call over lists has only `entries`.
struct Explanation {
  Decision decision;
  RunnersUp runners_up;
  std::vector<RuledOut> ruled_out;
  std::vector<std::string> restrictions;
  std::vector<Explanation> entries;  // The first of Call::entries().
};

// Solves the call, and says why.
absl::StatusOr<Explanation> Explain(Call call, const Mesh& mesh, const SolveOptions& options = {});

// A sentence on what the ranks of each group do in a step.
std::string Narrate(const Step& step, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_EXPLAIN_EXPLAIN_H_
