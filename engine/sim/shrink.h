// Stands a small call in for one that is too large to simulate.
//
// What makes a strategy right or wrong stays as it was: which sizes are 0 or 1, which divide by the
// ranks that may split them, which leave empty pieces, the rule's rows, and where their conditions
// hold.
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

// Shrinks the call of `decision` if its load is past `shrink_past`. The decision's strategy and
// reshards fit the stand-in too. A tensor whose hint gives its values keeps its shape. NotChecked
// if the load stays past kMaxLoad.
absl::StatusOr<StandIn> ShrinkCall(const Decision& decision, const Mesh& mesh, const Hints& hints,
                                   double shrink_past = kShrinkPastLoad);

// The same for a tensor that `plan` reshards.
absl::StatusOr<TensorSpec> ShrinkTensor(const TensorSpec& tensor, const ReshardPlan& plan,
                                        const Mesh& mesh, const Hints& hints);

// The tensors of `request`, which is `call.ToRequest()`, by input; null for None.
std::vector<TensorSpec*> TensorsOf(Request& request, const Call& call);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_SHRINK_H_
