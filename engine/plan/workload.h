// A plan as the work that a rank has to do: the memory that it takes and frees, and its reshards.
#ifndef SHARDWISE_ENGINE_PLAN_WORKLOAD_H_
#define SHARDWISE_ENGINE_PLAN_WORKLOAD_H_

#include <optional>
#include <vector>

#include "engine/plan/footprint.h"
#include "engine/plan/plan.h"

namespace shardwise {

// Node i runs at moment i, and one more moment follows the last. Blocks and moves go by index.
struct Workload {
  struct Move {
    enum class Kind : uint8_t {
      kBlocking,
      kPrefetch,  // It may start at `ready`, and its node waits for it.
      kGradient,  // It may start at `ready`, and only the end of the step waits for it.
    };

    Schedule::Member member;
    Kind kind = Kind::kBlocking;
    int ready = 0;
    DType dtype = DType::kFloat32;  // As it is sent.
    ReshardFootprint footprint;
    std::optional<int> given;  // The block that it frees, once it has copied that.
    int result = 0;
    bool frees_result = false;  // As when that is added to an earlier gradient.
  };

  // In the order in which they happen.
  struct Moment {
    std::vector<int> before;  // Moves.
    std::vector<int> made;    // Blocks.
    std::vector<int> freed;   // Blocks.
    std::vector<int> after;   // Moves.
  };

  std::vector<Holding> blocks;
  std::vector<int> inputs;  // The blocks that are there throughout.
  std::vector<Move> moves;
  std::vector<Moment> moments;
};

// `graph` is the one whose nodes `plan` has.
Workload WorkloadOf(const Graph& graph, const Plan& plan, const PlanOptions& options);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_WORKLOAD_H_
