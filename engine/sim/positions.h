// What a call says about positions along its dims, and so how far each dim may shrink.
//
// A kernel's arithmetic on indices compares a position with its arguments, or takes a remainder by
// one. A smaller dim behaves as the large one does if each of its pieces is on the same side of
// every such comparison, and leaves the same remainders.
#ifndef SHARDWISE_ENGINE_SIM_POSITIONS_H_
#define SHARDWISE_ENGINE_SIM_POSITIONS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/sim/draw.h"

namespace shardwise {

// What the arguments say about one dim.
struct Reach {
  int64_t length = 0;  // Pieces at least this long are alike. With 0, all are.
  IntList periods;     // Steps and strides.
};

// Whether an integer argument of this name only repeats the sizes of tensors, and falls with them.
bool StatesSize(std::string_view argument);

// By slot and dim, for a call that has no entries. `model` names its arguments, by position, as
// ATen does. An integer of an unknown name is taken to bear on every dim, in both ways.
absl::StatusOr<std::vector<std::vector<Reach>>> ReachesOf(const Call& call, const Schema& model,
                                                          const Hints& hints);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_POSITIONS_H_
