#include "engine/sim/groups.h"

#include "engine/layout/pieces.h"

namespace shardwise {
namespace {

// `start` holds the positions that the dims before `dim` lead to. The dims past those of `held` are
// whole, and have `row` elements.
void VisitFrom(size_t dim, Stretch start, const Shape& shape, absl::Span<const Intervals> held,
               int64_t row, absl::FunctionRef<void(Stretch)> visit) {
  int64_t local = start.from * Length(held[dim]);
  for (const Interval stretch : held[dim]) {
    const int64_t whole = start.to * shape[dim] + stretch.start;
    if (dim + 1 == held.size()) visit({local * row, whole * row, stretch.size * row});
    for (int64_t i = 0; dim + 1 < held.size() && i < stretch.size; ++i) {
      VisitFrom(dim + 1, {local + i, whole + i}, shape, held, row, visit);
    }
    local += stretch.size;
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

std::vector<Piece> PiecesOf(const Shape& shape, Layout layout, const Mesh& mesh) {
  std::vector<Piece> pieces(mesh.rank_count(), WholePiece(shape));
  for (int64_t position = 0; layout.split_axes() != 0 && position < pieces.size(); ++position) {
    pieces[position] = PieceAt(shape, layout, mesh, mesh.CoordinateAt(position));
  }
  return pieces;
}

void ForEachStretch(const Shape& shape, Layout layout, const Mesh& mesh, int64_t position,
                    absl::FunctionRef<void(Stretch)> visit) {
  size_t dims = shape.size();
  while (dims > 0 && layout.AxesSplitting(static_cast<int>(dims) - 1) == 0) --dims;
  const int64_t row = ElementCount(absl::MakeConstSpan(shape).subspan(dims));
  if (dims == 0 || row == 0) return visit({.length = row});
  const Coordinate coordinate = mesh.CoordinateAt(position);
  absl::InlinedVector<Intervals, 4> held;
  for (int dim = 0; dim < dims; ++dim) {
    held.push_back(IntervalsAt(shape[dim], layout, dim, mesh, coordinate));
  }
  VisitFrom(0, {}, shape, held, row, visit);
}

}  // namespace shardwise
