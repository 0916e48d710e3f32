// Finds the right one-axis strategies of a call by running its kernel, and holds its rule to them.
#ifndef SHARDWISE_ENGINE_SIM_DISCOVER_H_
#define SHARDWISE_ENGINE_SIM_DISCOVER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/sim/executor.h"
#include "engine/sim/report.h"

namespace shardwise {

// Strategies use the first axis alone, as those of Candidates do.
struct Discovery {
  // Why nothing was tried: there is no kernel, or a limit is in the way. Otherwise empty.
  std::string not_checked;
  // Right for these very shapes, with the op unchanged but for its size argument.
  std::vector<Strategy> valid;
  // Offered by the rule, and refuted. A row is judged with its rewrite.
  std::vector<Strategy> unsound;
  // Valid, and not offered.
  std::vector<Strategy> missing;
  uint64_t seed = 0;
  std::optional<Shrunk> shrunk;
};

// Tries R, S(d) and P(sum|avg|max|min) on as many ranks as the mesh's first axis has. A mesh of
// two ranks, or an axis of one, makes many accidents: there a strategy must hold on two and three.
//
// Right but of no use, and so left out: P(avg|max|min) for a result that is also R; S(d) on a dim
// of size 1; P(sum) for a bool result; anything but R for a result with no elements. Pending
// reductions of integer and bool inputs are not tried.
absl::StatusOr<Discovery> Discover(Runtime runtime, const Call& call, const Mesh& mesh,
                                   const SimOptions& options = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_DISCOVER_H_
