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
#include "engine/sim/tolerances.h"

namespace shardwise {

struct Trial {
  uint64_t seed = 0;  // For random ops, and for drawing terms.
  SlotData inputs;
  std::vector<double> ties;  // Values that terms should meet.
  // By slot, after the unsharded run: every result, and each input that it writes.
  SlotData expected;
  std::vector<Tolerance> tolerances;  // By slot.
};

// NotChecked if the op has no kernel, or the mesh is past the simulator's limits.
absl::Status CheckRunnable(const Kernels& kernels, const Call& call, const Mesh& mesh);

// Whether the call has results, but no tensor among them and none that it writes.
bool GivesOnlyNumbers(const Call& call);

// One trial after another. A draw proves nothing, and is passed over, if the kernel refuses it or
// gives an integer past 2^53, or NaN on data that is not extreme.
class TrialDrawer {
 public:
  // The first three must outlive the drawer. It stops after `count` trials.
  TrialDrawer(const Kernels& kernels, const Call& call, const Hints& hints, int count,
              uint64_t seed);

  // Up to `most` more trials; none at the end. NotChecked if no draw at all proves anything.
  absl::StatusOr<std::vector<Trial>> Next(int most);

 private:
  absl::Status Complete(int draw, Trial& trial);

  const Kernels& kernels_;
  const Call& call_;
  const Hints& hints_;
  int count_;
  uint64_t seed_;
  int draws_ = 0;
  int given_ = 0;
  Tolerances tolerances_;
};

// All of them at once.
absl::StatusOr<std::vector<Trial>> DrawTrials(const Kernels& kernels, const Call& call, int count,
                                              uint64_t seed, const Hints& hints);

// The decision to run `strategy` on inputs that already lie as it wants them, and to move nothing.
Decision Unmoved(const Call& call, const Strategy& strategy);

// Runs `decision` on each trial, and returns its first failure. `random` draws the inputs' terms.
// NotChecked if a rewrite needs a kernel that is missing.
absl::StatusOr<std::optional<Failure>> Refute(Runtime runtime, const Decision& decision,
                                              const Mesh& mesh, absl::Span<const Trial> trials,
                                              Random& random);

// The failure of a strategy that some rank cannot run, whatever the data. It runs no kernel, and so
// takes a call of any size.
absl::StatusOr<std::optional<Failure>> RefuteByShapes(Runtime runtime, const Decision& decision,
                                                      const Mesh& mesh);

// A failure at one element. Its message does not yet say what was run.
Failure FailureAt(std::string tensor, const Difference& difference, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_TRIALS_H_
