// Stands a small call in for one that is too large to simulate.
//
// What makes a strategy right or wrong stays as it was: which sizes are 0 or 1, which divide by the
// ranks that may split them, which leave empty pieces, the rule's rows and where their conditions
// hold, which of two sizes is the larger, and where the op's arguments fall within the pieces.
#ifndef SHARDWISE_ENGINE_SIM_SHRINK_H_
#define SHARDWISE_ENGINE_SIM_SHRINK_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/sim/limits.h"
#include "engine/sim/report.h"
#include "engine/solve/solve.h"

namespace shardwise {

// What is simulated: the call itself, if it is small enough.
struct StandIn {
  Call call;
  Hints hints;
  std::optional<Shrunk> shrunk;
};

// The ways to split the tensors that the stand-in must be good for, beside the decision's own.
enum class Splits : uint8_t { kNoOthers, kOfRule, kAnyOnOneAxis };

struct ShrinkOptions {
  Splits splits = Splits::kOfRule;
  // A faithful stand-in needs a kernel that is vouched for (see Kernels). Any other gives up the
  // order of sizes and the positions of arguments, and so gets smaller.
  bool is_faithful = true;
  const Schema* model = nullptr;  // As for ReachesOf. By default the op's own.
  int64_t max_load = kMaxLoad;
};

// Shrinks the call of `decision` if its load is past `shrink_past`. The decision's strategy and
// reshards fit the stand-in too. A tensor whose hint gives its values keeps its shape. NotChecked
// if the load stays past the most allowed.
absl::StatusOr<StandIn> ShrinkCall(const Decision& decision, const Mesh& mesh, const Hints& hints,
                                   double shrink_past = kShrinkPastLoad,
                                   const ShrinkOptions& options = {});

// The smallest call that is known to be right and wrong where the large one is, whatever its load.
// That is the large call itself, if nobody vouches for its kernel.
absl::StatusOr<StandIn> FaithfulStandIn(const Kernels& kernels, const Decision& decision,
                                        const Mesh& mesh, const Hints& hints, Splits splits,
                                        double shrink_past = kShrinkPastLoad);

// The same for a tensor that `plan` reshards.
absl::StatusOr<TensorSpec> ShrinkTensor(const TensorSpec& tensor, const ReshardPlan& plan,
                                        const Mesh& mesh, const Hints& hints);

// The tensors of `request`, which is `call.ToRequest()`, by input; null for None.
std::vector<TensorSpec*> TensorsOf(Request& request, const Call& call);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_SHRINK_H_
