// The geometry of a simulated mesh: which ranks work together, and where their pieces meet.
#ifndef SHARDWISE_ENGINE_SIM_GROUPS_H_
#define SHARDWISE_ENGINE_SIM_GROUPS_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {

// Positions in the mesh, in rising order.
using Group = absl::InlinedVector<int64_t, 8>;

// The groups of ranks that differ only along `axes`.
std::vector<Group> GroupsAlong(AxisSet axes, const Mesh& mesh);

// What each rank holds, by position in the mesh.
std::vector<Piece> PiecesOf(const Shape& shape, Layout layout, const Mesh& mesh);

// The piece that is all of a tensor.
inline Piece WholePiece(const Shape& shape) { return {IntList(shape.size(), 0), shape}; }

// Elements that follow one another in a piece and in its whole, by their row-major positions in
// each.
struct Stretch {
  int64_t from = 0;
  int64_t to = 0;
  int64_t length = 0;
};

// Visits the elements that the rank at `position` holds.
void ForEachStretch(const Shape& shape, Layout layout, const Mesh& mesh, int64_t position,
                    absl::FunctionRef<void(Stretch)> visit);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_GROUPS_H_
