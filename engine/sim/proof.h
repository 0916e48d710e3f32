// Runs strategies of one call on every character of data, within a budget.
//
// A large call can afford only a few trials. So its strategies are first screened: they run every
// character on a far smaller call and mesh. That decides nothing, but one that fails there is a
// suspect, and must pass every character on the call itself.
#ifndef SHARDWISE_ENGINE_SIM_PROOF_H_
#define SHARDWISE_ENGINE_SIM_PROOF_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/sim/executor.h"
#include "engine/sim/report.h"

namespace shardwise {

// What is on trial: strategies whose inputs already lie as they want them, and then perhaps a plan
// with its reshards.
struct Cases {
  const Call& call;
  absl::Span<const Strategy> strategies;
  const Decision* plan = nullptr;

  size_t size() const { return strategies.size() + (plan != nullptr ? 1 : 0); }
};

struct Proof {
  std::vector<std::optional<Failure>> failures;  // By case.
  // As in Report.
  int trials = 0;
  std::string screened;
};

// NotChecked if the call is too large for the trials that it needs, or if no draw proves anything.
absl::StatusOr<Proof> Prove(Runtime runtime, const Cases& cases, const Mesh& mesh,
                            const SimOptions& options);

// The same for a caller that has run the cases on plain data itself: only suspects run at size.
absl::StatusOr<Proof> ProveSuspects(Runtime runtime, const Cases& cases, const Mesh& mesh,
                                    const SimOptions& options);

// How many of `wanted` repeats of `load` take a few seconds.
int Affordable(int wanted, double load, int fewest);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_PROOF_H_
