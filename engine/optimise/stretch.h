// A start for a search where the relaxation mixes two layouts of the whole model, a light one and
// one far over the limit. A real solution can give the heavy layout only to a stretch of layers,
// and pays to change layout at its ends. No price makes that the cheapest, and it is too far for a
// local search to reach.

#ifndef SHARDWISE_ENGINE_OPTIMISE_STRETCH_H_
#define SHARDWISE_ENGINE_OPTIMISE_STRETCH_H_

#include <optional>
#include <vector>

#include "engine/optimise/message_passing.h"
#include "engine/optimise/random.h"

namespace shardwise::optimise {

// What looks cheapest when memory earns a reward in a random stretch of the variables, about as
// long as there is room for. Nothing, unless `mixture` has two such layouts.
std::optional<Assignment> SpendOnStretch(const Network& network, const MessagePassing& relaxation,
                                         const std::vector<Assignment>& mixture, Random& random,
                                         const ShouldStop& should_stop);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_STRETCH_H_
