// The pieces of one dim, where some axes may split it in strides or raggedly.
#ifndef SHARDWISE_ENGINE_LAYOUT_PIECES_H_
#define SHARDWISE_ENGINE_LAYOUT_PIECES_H_

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {

// Stretches of a dim, in the order in which a rank holds them joined. None is empty.
using Intervals = absl::InlinedVector<Interval, 1>;

inline int64_t Length(const Intervals& list) {
  int64_t length = 0;
  for (const Interval stretch : list) length += stretch.size;
  return length;
}

// What the rank at `coordinate` holds of `dim`, which has `size` elements: one stretch at most,
// unless the split is strided or ragged. On a mesh without a routing, a ragged piece has the length
// that it is priced at, and its place means nothing.
Intervals IntervalsAt(int64_t size, Layout layout, int dim, const Mesh& mesh,
                      const Coordinate& coordinate);

// Their total length, and where the first begins. The work does not grow with a dim's groups.
Interval JoinedAt(int64_t size, Layout layout, int dim, const Mesh& mesh,
                  const Coordinate& coordinate);

// The lengths that ranks hold of `dim`, each once and the largest first. Nothing if a strided axis
// is given a piece that its groups do not divide. A ragged piece may have all of the dim, or none.
std::optional<IntList> PieceSizes(int64_t size, Layout layout, int dim, const Mesh& mesh);

// Whether all ranks hold pieces of one shape.
bool SplitsEvenly(const Shape& shape, Layout layout, const Mesh& mesh);

// Which piece of `dim` the rank holds, counting from 0 in the order of the dim.
int64_t PieceIndexAt(Layout layout, int dim, const Mesh& mesh, const Coordinate& coordinate);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_PIECES_H_
