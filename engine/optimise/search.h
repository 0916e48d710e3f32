// The schedule of the search. Each thread goes through rounds of growing length, in which it
//
//   1. raises the bound, by passing messages while it adjusts the prices of memory;
//   2. turns the relaxation's assignment into a feasible one, by local search under a memory charge
//      that hardens from those prices into the limit;
//   3. tries to settle the matter exactly, if the network is small;
//   4. repeats step 2, from the best assignment of any thread and from fresh relaxations that visit
//      the variables in other orders, and keeps the better parts of each result.
//
// Effort is counted in steps, not in seconds, so that one thread always takes the same path.

#ifndef SHARDWISE_ENGINE_OPTIMISE_SEARCH_H_
#define SHARDWISE_ENGINE_OPTIMISE_SEARCH_H_

#include <cstdint>
#include <optional>

#include "engine/optimise/incumbent.h"
#include "engine/optimise/network.h"

namespace shardwise::optimise {

struct SearchOptions {
  int threads = 1;
  uint64_t seed = 0;
  std::optional<int> patience;  // Give up after this many rounds if nothing feasible is known.
};

// Posts what it finds on `incumbent`, until that is closed, patience runs out or it is stopped.
void Search(const Network& network, const SearchOptions& options, const ShouldStop& should_stop,
            Incumbent& incumbent);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_SEARCH_H_
