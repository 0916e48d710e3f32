// The routings that ragged pieces are simulated with.
#ifndef SHARDWISE_ENGINE_SIM_ROUTINGS_H_
#define SHARDWISE_ENGINE_SIM_ROUTINGS_H_

#include "absl/status/statusor.h"
#include "engine/kernel/kernel.h"
#include "engine/op/ragged.h"
#include "engine/sim/random.h"

namespace shardwise {

// A hostile one: all rows may be one token's or one expert's, and others may have none.
TokenRouting DrawRouting(const RaggedRows& ragged, const Mesh& mesh, Random& random);

// ReadRouting, of the argument's whole value. NotChecked if that is no routing.
absl::Status ReadRouting(const RoutedBy& by, const Tensor& value, TokenRouting& routing);

// `mesh` with the routing that the call's `inputs` give, and a hostile one for what they do not.
absl::StatusOr<Mesh> RoutedFor(const Call& call, const SlotData& inputs, const RaggedRows& ragged,
                               const Mesh& mesh, Random& random);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_ROUTINGS_H_
