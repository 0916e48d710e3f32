// Placements and layouts as people write them.
#ifndef SHARDWISE_ENGINE_LAYOUT_LAYOUT_TEXT_H_
#define SHARDWISE_ENGINE_LAYOUT_LAYOUT_TEXT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/layout/layout.h"

namespace shardwise {

// "sum".
std::string_view ToString(Reduce reduce);
// "R", "S(1)" or "P(sum)".
std::string ToString(Placement placement);
// One axis of a layout: "S(0/4)" if it is strided. Where its dim is not split from left to right,
// with the turn: "S(0)[1]".
std::string ToString(Layout layout, int axis);
// "[S(0), R]".
std::string ToString(Layout layout, const Mesh& mesh);

// Reads our spellings, DTensor's and Paddle's, in any letter case and with stray spaces. `dims`
// is the number of dims of the tensor; a negative dim counts from its end. It refuses a strided
// split, which only a layout can hold.
absl::StatusOr<Placement> ParsePlacement(std::string_view text, int dims);

// Reads one placement for each of `axes`.
absl::StatusOr<Layout> ParseLayout(absl::Span<const std::string_view> placements, int axes,
                                   int dims);

// Reads all placements from one text: "S(0),R", "(Shard(dim=0), Replicate())" or "S(0)R".
absl::StatusOr<Layout> ParseLayout(std::string_view text, int axes, int dims);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_LAYOUT_TEXT_H_
