// The search behind discovery: every one-axis strategy that a call's kernel bears out.
#ifndef SHARDWISE_ENGINE_SIM_ROW_SEARCH_H_
#define SHARDWISE_ENGINE_SIM_ROW_SEARCH_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/sim/trials.h"

namespace shardwise {

// Ways to split the inputs, each judged by shapes alone.
inline constexpr int64_t kMaxSearchedSplits = int64_t{1} << 21;
// The load of all the runs of one search.
inline constexpr int64_t kMaxSearchLoad = int64_t{1} << 29;
inline constexpr int64_t kMaxFoundStrategies = int64_t{1} << 15;

// The useful strategies that pass every trial on each of `meshes`, which have one axis. The call
// has no entries. NotChecked past a limit.
absl::StatusOr<std::vector<Strategy>> SearchRows(const Kernels& kernels, const Call& call,
                                                 absl::Span<const Mesh> meshes,
                                                 absl::Span<const Trial> trials);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_ROW_SEARCH_H_
