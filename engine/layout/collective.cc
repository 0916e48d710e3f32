#include "engine/layout/collective.h"

#include <array>

#include "engine/base/status.h"

namespace shardwise {

std::string_view ToString(Collective collective) {
  constexpr std::array<std::string_view, 8> kNames = {"all_gather", "reduce_scatter", "all_reduce",
                                                      "all_to_all", "permute",        "slice",
                                                      "partition",  "exchange"};
  return kNames[static_cast<int>(collective)];
}

absl::StatusOr<std::vector<Coordinate>> GroupAt(AxisSet axes, const Mesh& mesh,
                                                const Coordinate& coordinate) {
  const int64_t ranks = mesh.GroupSize(axes);
  if (ranks > kMaxListedRanks) {
    return Invalid("a collective of ", ranks, " ranks is past the limit of ", kMaxListedRanks,
                   " that a rank's program lists");
  }
  std::vector<Coordinate> group(ranks, coordinate);
  for (int64_t member = 0; member < ranks; ++member) {
    int64_t rest = member;
    for (int axis = mesh.axes() - 1; axis >= 0; --axis) {
      if (!Contains(axes, axis)) continue;
      group[member][axis] = rest % mesh.size(axis);
      rest /= mesh.size(axis);
    }
  }
  return group;
}

}  // namespace shardwise
