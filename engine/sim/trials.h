// Draws of a call's data with their unsharded results, and sharded runs held against them.
#ifndef SHARDWISE_ENGINE_SIM_TRIALS_H_
#define SHARDWISE_ENGINE_SIM_TRIALS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/sim/compare.h"
#include "engine/sim/executor.h"
#include "engine/sim/report.h"

namespace shardwise {

struct Trial {
  uint64_t seed = 0;  // For random ops, and for drawing terms.
  SlotData inputs;
  // By slot, after the unsharded run: every result, and each input that it writes.
  SlotData expected;
  std::vector<Tolerance> tolerances;  // By slot.
};

// NotChecked if the op has no kernel, or a dtype or the mesh is past the simulator's limits.
absl::Status CheckRunnable(const Kernels& kernels, const Call& call, const Mesh& mesh);

// Up to `count` trials. A draw proves nothing if the kernel refuses it, or gives NaN or an integer
// past 2^53; NotChecked if every draw does.
absl::StatusOr<std::vector<Trial>> DrawTrials(const Kernels& kernels, const Call& call, int count,
                                              uint64_t seed, const Hints& hints);

// The decision to run `strategy` on inputs that already lie as it wants them, and to move nothing.
Decision Unmoved(const Call& call, const Strategy& strategy);

// Runs `decision` on each trial, and returns its first failure. `random` draws the inputs' terms.
// NotChecked if a rewrite needs a kernel that is missing.
absl::StatusOr<std::optional<Failure>> Refute(Runtime runtime, const Decision& decision,
                                              const Mesh& mesh, absl::Span<const Trial> trials,
                                              Random& random);

// A failure at one element. Its message does not yet say what was run.
Failure FailureAt(std::string tensor, const Difference& difference, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_TRIALS_H_
