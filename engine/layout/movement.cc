#include "engine/layout/movement.h"

#include <algorithm>

namespace shardwise {
namespace {

int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0); }

void AppendClipped(Interval wanted, int64_t size, Intervals& list) {
  const int64_t start = std::max<int64_t>(wanted.start, 0);
  const int64_t end = std::min(wanted.end(), size);
  if (start < end) list.push_back({start, end - start});
}

void AppendWrapped(Interval wanted, int64_t size, Intervals& list) {
  for (int64_t at = wanted.start; size > 0 && at < wanted.end(); at += list.back().size) {
    const int64_t start = at - FloorDiv(at, size) * size;
    list.push_back({start, std::min(wanted.end() - at, size - start)});
  }
}

// The rank's piece of each of several tensors that lie end to end.
Intervals PiecesOfJoined(const IntList& sizes, Layout layout, int dim, const Mesh& mesh,
                         const Coordinate& coordinate) {
  Intervals pieces;
  int64_t passed = 0;
  for (const int64_t size : sizes) {
    const Interval piece = JoinedAt(size, layout, dim, mesh, coordinate);
    if (piece.size > 0) pieces.push_back({passed + piece.start, piece.size});
    passed += size;
  }
  return pieces;
}

}  // namespace

Interval Footprint::Of(Interval piece) const {
  if (piece.size == 0) return {};
  const int64_t at_first = piece.start * stride + offset;
  const int64_t at_last = (piece.end() - 1) * stride + offset;
  const int64_t start = -FloorDiv(-std::min(at_first, at_last), divisor);
  return {start, FloorDiv(std::max(at_first, at_last) + span - 1, divisor) + 1 - start};
}

const FetchedDim* Movement::FetchOn(int dim) const {
  const auto* found = std::ranges::find(fetched, dim, [](auto& f) { return f.footprint.dim; });
  return found == fetched.end() ? nullptr : found;
}

Intervals Movement::Held(int dim, const Mesh& mesh, const Coordinate& coordinate) const {
  const FetchedDim* fetch = FetchOn(dim);
  return fetch != nullptr ? PiecesOfJoined(fetch->sources, from, dim, mesh, coordinate)
                          : IntervalsAt(shape[dim], from, dim, mesh, coordinate);
}

Intervals Movement::Needed(int dim, const Mesh& mesh, const Coordinate& coordinate) const {
  const FetchedDim* fetch = FetchOn(dim);
  if (fetch == nullptr) return IntervalsAt(shape[dim], to, dim, mesh, coordinate);
  const auto append = fetch->footprint.wraps ? AppendWrapped : AppendClipped;
  Intervals needed;
  for (const Interval piece : PiecesOfJoined(fetch->guides, to, dim, mesh, coordinate)) {
    append(fetch->footprint.Of(piece), shape[dim], needed);
  }
  return needed;
}

}  // namespace shardwise
