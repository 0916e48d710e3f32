#include "engine/layout/pieces.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "engine/layout/token_routing.h"

namespace shardwise {
namespace {

// Keeps `part` of each of `groups` equal groups of what `held` comes to when it is joined.
Intervals KeepOfEachGroup(const Intervals& held, int64_t groups, int64_t group_size,
                          Interval part) {
  Intervals kept;
  const Interval* stretch = held.begin();
  int64_t passed = 0;  // The length of those before `stretch`.
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t at = group * group_size + part.start, end = at + part.size; at < end;) {
      for (; at >= passed + stretch->size; ++stretch) passed += stretch->size;
      const int64_t start = stretch->start + at - passed;
      const int64_t size = std::min(end, passed + stretch->size) - at;
      if (!kept.empty() && kept.back().end() == start) {
        kept.back().size += size;
      } else {
        kept.push_back({start, size});
      }
      at += size;
    }
  }
  return kept;
}

bool IsRagged(Layout layout, int dim) {
  return layout.is_ragged() && (layout.ragged_axes() & layout.AxesSplitting(dim)) != 0;
}

// The ragged axes take the first turns on a dim.
Intervals RaggedPiece(int64_t size, Layout layout, int dim, const Mesh& mesh,
                      const Coordinate& coordinate) {
  if (mesh.routing() != nullptr) return RoutedRows(size, layout, dim, mesh, coordinate);
  const int64_t rows = PricedRows(size, layout, dim, mesh, coordinate);
  return rows == 0 ? Intervals() : Intervals{{.size = rows}};
}

}  // namespace

Intervals IntervalsAt(int64_t size, Layout layout, int dim, const Mesh& mesh,
                      const Coordinate& coordinate) {
  if (size == 0) return {};
  Intervals held = {{.size = size}};
  if (IsRagged(layout, dim)) {
    held = RaggedPiece(size, layout, dim, mesh, coordinate);
    size = Length(held);
  }
  for (const int axis : SplitOrder(layout, dim)) {
    if (Contains(layout.ragged_axes(), axis)) continue;
    const int64_t groups = layout.groups(axis);
    const Interval part = Chunk({.size = size / groups}, mesh.size(axis), coordinate[axis]);
    held = KeepOfEachGroup(held, groups, size / groups, part);
    size = groups * part.size;
  }
  return held;
}

Interval JoinedAt(int64_t size, Layout layout, int dim, const Mesh& mesh,
                  const Coordinate& coordinate) {
  if (IsRagged(layout, dim)) {
    const Intervals held = IntervalsAt(size, layout, dim, mesh, coordinate);
    return {held.empty() ? 0 : held[0].start, Length(held)};
  }
  struct Turn {
    int64_t group_size;
    Interval part;
  };
  absl::InlinedVector<Turn, kMaxAxes> turns;
  for (const int axis : SplitOrder(layout, dim)) {
    const int64_t groups = layout.groups(axis);
    turns.push_back(
        {size / groups, Chunk({.size = size / groups}, mesh.size(axis), coordinate[axis])});
    size = groups * turns.back().part.size;
  }
  // Follows the piece's first place back through the turns.
  int64_t start = 0;
  for (const Turn& turn : std::views::reverse(turns)) {
    const int64_t group = size == 0 ? 0 : start / turn.part.size;
    start += group * (turn.group_size - turn.part.size) + turn.part.start;
  }
  return {start, size};
}

std::optional<IntList> PieceSizes(int64_t size, Layout layout, int dim, const Mesh& mesh) {
  if (IsRagged(layout, dim) && size > 0) return IntList{size, 0};
  IntList sizes = {size};
  for (const int axis : SplitOrder(layout, dim)) {
    const int64_t groups = layout.groups(axis);
    const int64_t ranks = mesh.size(axis);
    IntList next;
    for (const int64_t given : sizes) {
      if (given % groups != 0) return std::nullopt;
      const Interval group = {.size = given / groups};
      const int64_t first = Chunk(group, ranks, 0).size;
      next.push_back(groups * first);
      if (first > 0 && group.size % first != 0) next.push_back(groups * (group.size % first));
      next.push_back(groups * Chunk(group, ranks, ranks - 1).size);
    }
    std::ranges::sort(next, std::greater());
    next.erase(std::unique(next.begin(), next.end()), next.end());
    sizes = std::move(next);
  }
  return sizes;
}

bool SplitsEvenly(const Shape& shape, Layout layout, const Mesh& mesh) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (PieceSizes(shape[dim], layout, dim, mesh).value_or(IntList()).size() != 1) return false;
  }
  return true;
}

int64_t PieceIndexAt(Layout layout, int dim, const Mesh& mesh, const Coordinate& coordinate) {
  int64_t index = 0;
  for (const int axis : SplitOrder(layout, dim)) index = index * mesh.size(axis) + coordinate[axis];
  return index;
}

}  // namespace shardwise
