// Closes the gap on small networks by depth-first search. It works on the costs as message passing
// has rearranged them, so it starts from that bound and only has to explain the rest.

#ifndef SHARDWISE_ENGINE_OPTIMISE_BRANCH_AND_BOUND_H_
#define SHARDWISE_ENGINE_OPTIMISE_BRANCH_AND_BOUND_H_

#include <optional>

#include "engine/optimise/message_passing.h"
#include "engine/optimise/network.h"

namespace shardwise::optimise {

struct Enumeration {
  std::optional<Assignment> best;  // Feasible, and cheaper than was asked.
  bool complete = false;           // Nothing else is cheaper still.
};

// Looks for feasible assignments that cost less than `to_beat`, for about `budget` steps. `guide`
// must have finished an iteration since its prices last changed. Recurses once for each variable.
Enumeration BranchAndBound(const Network& network, const MessagePassing& guide, double to_beat,
                           double budget, const ShouldStop& should_stop);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_BRANCH_AND_BOUND_H_
