// The cheapest sequence of collectives between two layouts of a tensor.
//
// A step takes the largest latency of its axes, plus its bytes over their least bandwidth, unless
// the mesh lies on a cluster. Its bytes are what the busiest rank sends, with uneven pieces padded
// to the largest. Those of an exchange are the most that any rank sends or receives, with no
// padding.
#ifndef SHARDWISE_ENGINE_RESHARD_RESHARD_H_
#define SHARDWISE_ENGINE_RESHARD_RESHARD_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/layout/collective.h"
#include "engine/layout/features.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {

enum class Objective : uint8_t { kSeconds, kBytes };

struct Cost {
  int64_t bytes = 0;
  double seconds = 0;

  // Bytes saturate at the largest int64, which CheckCost refuses.
  Cost& operator+=(const Cost& other);
};

absl::Status CheckCost(const Cost& cost);

struct Step {
  Collective collective = Collective::kSlice;
  AxisSet axes = 0;
  Layout from;
  Layout to;
  Cost cost;
};

struct ReshardPlan {
  // Each starts from the layout where the one before ended. An axis of one rank changes placement
  // in steps of its own, which cost nothing; it is exempt from the order of turns.
  absl::InlinedVector<Step, 3> steps;
  Cost cost;
  // False where the search stopped at its budget: the plan is right, but may not be the cheapest.
  bool exact = true;
};

// From `tensor.layout` to `to`. Ties go to fewer steps, but an exchange is taken only where it is
// cheaper: back ends run the other collectives better.
absl::StatusOr<ReshardPlan> PlanReshard(const TensorSpec& tensor, Layout to, const Mesh& mesh,
                                        Objective objective = Objective::kSeconds,
                                        Features features = {});

// Gives the steps of `plan` what they cost for `tensor`, which may have other sizes than before.
void Reprice(ReshardPlan& plan, const TensorSpec& tensor, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_RESHARD_H_
