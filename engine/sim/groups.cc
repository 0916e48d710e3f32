#include "engine/sim/groups.h"

#include <algorithm>

namespace shardwise {
namespace {

// `start` holds the positions that the dims before `dim` lead to.
void VisitFrom(size_t dim, Stretch start, const Piece& from, const Piece& to,
               absl::FunctionRef<void(Stretch)> visit) {
  const int64_t first = std::max(from.offsets[dim], to.offsets[dim]);
  const int64_t end =
      std::min(from.offsets[dim] + from.shape[dim], to.offsets[dim] + to.shape[dim]);
  if (first >= end) return;
  Stretch stretch = {.from = start.from * from.shape[dim] + first - from.offsets[dim],
                     .to = start.to * to.shape[dim] + first - to.offsets[dim],
                     .length = end - first};
  if (dim + 1 == from.shape.size()) return visit(stretch);
  for (int64_t i = first; i < end; ++i, ++stretch.from, ++stretch.to) {
    VisitFrom(dim + 1, stretch, from, to, visit);
  }
}

}  // namespace

std::vector<Group> GroupsAlong(AxisSet axes, const Mesh& mesh) {
  std::vector<Group> groups(mesh.rank_count() / mesh.GroupSize(axes));
  for (int64_t position = 0; position < mesh.rank_count(); ++position) {
    const Coordinate coordinate = mesh.CoordinateAt(position);
    int64_t group = 0;
    for (int axis = 0; axis < mesh.axes(); ++axis) {
      if (!Contains(axes, axis)) group = group * mesh.size(axis) + coordinate[axis];
    }
    groups[group].push_back(position);
  }
  return groups;
}

AxisSet TrivialAxes(const Mesh& mesh) {
  AxisSet axes = 0;
  for (int axis = 0; axis < mesh.axes(); ++axis) axes |= AxisSet{mesh.size(axis) == 1} << axis;
  return axes;
}

std::vector<Piece> PiecesOf(const Shape& shape, Layout layout, const Mesh& mesh) {
  std::vector<Piece> pieces(mesh.rank_count(), WholePiece(shape));
  for (int64_t position = 0; layout.split_axes() != 0 && position < pieces.size(); ++position) {
    pieces[position] = PieceAt(shape, layout, mesh, mesh.CoordinateAt(position));
  }
  return pieces;
}

void ForEachStretch(const Piece& from, const Piece& to, absl::FunctionRef<void(Stretch)> visit) {
  if (from == to) return visit({.length = ElementCount(from.shape)});
  VisitFrom(0, {}, from, to, visit);
}

}  // namespace shardwise
