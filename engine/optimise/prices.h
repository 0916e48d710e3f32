// Looks for the memory prices that give the highest bound, by a bundle method: it tries what a
// model of the bound proposes, and keeps only what gains.

#ifndef SHARDWISE_ENGINE_OPTIMISE_PRICES_H_
#define SHARDWISE_ENGINE_OPTIMISE_PRICES_H_

#include <vector>

#include "engine/optimise/incumbent.h"
#include "engine/optimise/message_passing.h"

namespace shardwise::optimise {

struct PriceEffort {
  int trials = 0;  // At most.
  int sweeps = 0;  // For each trial, at most.
};

struct PricedBound {
  double bound = 0;
  std::vector<Assignment> mixture;  // What looks cheapest near the best prices.
};

// Starts from the prices of `relaxation`, and leaves it at the best. `incumbent` is offered the
// assignments, but not the bound, which may be that of one case.
PricedBound ImprovePrices(const Network& network, PriceEffort effort, const ShouldStop& should_stop,
                          Incumbent& incumbent, MessagePassing& relaxation);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_PRICES_H_
