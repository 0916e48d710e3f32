// The cheapest sequence of collectives between two layouts of a tensor.
//
// A step takes the largest latency of its axes, plus its bytes over their least bandwidth. Its
// bytes are what the busiest rank sends, with uneven pieces padded to the largest.
#ifndef SHARDWISE_ENGINE_RESHARD_RESHARD_H_
#define SHARDWISE_ENGINE_RESHARD_RESHARD_H_

#include <cstdint>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {

enum class Objective : uint8_t { kSeconds, kBytes };

// Each runs within every group of ranks that differ only along the step's axes. An axis stops
// splitting a dim only if every later turn on that dim stops with it, and starts only as the last.
enum class Collective : uint8_t {
  kAllGather,      // S to R.
  kReduceScatter,  // P to S.
  kAllReduce,      // P to R.
  kAllToAll,       // S to S, onto dims that none of its axes leaves.
  kPermute,        // The same even pieces, on other ranks.
  kSlice,          // R to S, local.
  kPartition,      // R to P, local.
};

// "all_gather".
std::string_view ToString(Collective collective);

constexpr bool IsLocal(Collective collective) { return collective >= Collective::kSlice; }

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

// From `tensor.layout` to `to`. Ties go to fewer steps.
absl::StatusOr<ReshardPlan> PlanReshard(const TensorSpec& tensor, Layout to, const Mesh& mesh,
                                        Objective objective = Objective::kSeconds);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_RESHARD_H_
