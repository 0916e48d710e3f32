// The memory that a rank needs while it runs a reshard or a rewrite.
//
// A collective sends from a buffer that its boxes are copied into, and receives into another. An
// all_reduce works in the first. What arrives is copied once more, unless it lies right already.
#ifndef SHARDWISE_ENGINE_PLAN_FOOTPRINT_H_
#define SHARDWISE_ENGINE_PLAN_FOOTPRINT_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/solve/solve.h"

namespace shardwise {

// One collective of a reshard.
struct Stage {
  Collective collective = Collective::kAllGather;
  AxisSet axes = 0;
  int64_t bytes = 0;     // Its price.
  int64_t starting = 0;  // The most that is held from the end of the one before until it runs.
  int64_t running = 0;
};

struct ReshardFootprint {
  absl::InlinedVector<Stage, 2> stages;
  int64_t ending = 0;  // The most that is held after the last stage, the result included.
  int64_t result = 0;

  int64_t most() const;
};

// `tensor` has the layout that `plan` starts from. It travels as `sent`, and ends as `kept`.
// With no steps, it is copied.
// `given` are the bytes of its piece, if the reshard is the last to need those, and else 0.
ReshardFootprint FootprintOf(const TensorSpec& tensor, const ReshardPlan& plan, const Mesh& mesh,
                             DType sent, DType kept, int64_t given);

struct ProgramFootprint {
  int64_t scratch_bytes = 0;  // Beyond its results.
  bool makes_views = false;
};

// Of the first rank's program, without the decision's reshards.
absl::StatusOr<ProgramFootprint> FootprintOf(const Registry& registry, const Decision& decision,
                                             const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_FOOTPRINT_H_
