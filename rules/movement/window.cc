#include "rules/movement/window.h"

#include <algorithm>

#include "engine/base/status.h"
#include "engine/op/infer.h"

namespace shardwise {
namespace {

// All of the tensor, but only the first place along the `dropped` dims.
ViewWindow AllBut(const Shape& whole, DimSet dropped) {
  ViewWindow window = {.origin = IntList(whole.size(), 0)};
  for (int dim = 0; dim < whole.size(); ++dim) {
    if (Contains(dropped, dim)) continue;
    window.shape.push_back(whole[dim]);
    window.runs.push_back({.dim = dim});
  }
  return window;
}

absl::StatusOr<int> CheckCutDim(const Call& call, const Shape& whole) {
  if (whole.empty()) return Invalid("expected a tensor of at least 1 dim, found a 0-d one");
  return CheckDim(call, "dim", static_cast<int>(whole.size()));
}

// The argument `name` as a place from 0 to `last` on a dim of `size`.
absl::StatusOr<int64_t> CheckPlace(const Call& call, std::string_view name, int64_t size,
                                   int64_t last) {
  const int64_t place = call.Int(name);
  if (place >= -size && place <= last) return place < 0 ? place + size : place;
  if (last < 0) return BadArgument(call, name, "a place on a dim that is not empty");
  return BadArgument(call, name, absl::StrCat("a place from ", -size, " to ", last));
}

int64_t ClampBound(int64_t bound, int64_t size) {
  return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size);
}

ViewWindow Diagonal(const Shape& whole, int64_t offset, int rows, int columns) {
  ViewWindow window = AllBut(whole, 1U << rows | 1U << columns);
  offset = std::clamp(offset, -whole[rows], whole[columns]);
  window.origin[rows] = std::max<int64_t>(-offset, 0);
  window.origin[columns] = std::max<int64_t>(offset, 0);
  window.shape.push_back(
      std::min(whole[rows] - window.origin[rows], whole[columns] - window.origin[columns]));
  window.runs.push_back({.dim = rows, .second_dim = columns, .is_periodic = false});
  return window;
}

}  // namespace

absl::StatusOr<ViewWindow> SliceWindow(const Call& call, const Shape& whole) {
  ASSIGN_OR_RETURN(const int dim, CheckCutDim(call, whole));
  const int64_t size = whole[dim];
  const int64_t start = call.IntOr("start", 0);
  const int64_t end = call.IntOr("end", size);
  const int64_t step = call.Int("step");
  if (step <= 0) return BadArgument(call, "step", "a positive step");
  const int64_t first = ClampBound(start, size);
  const int64_t length = CeilDiv(std::max<int64_t>(ClampBound(end, size) - first, 0), step);
  // A bound that counts from the end falls elsewhere on a shorter dim.
  const bool counts_from_start = (start >= 0 || first == 0) && end >= 0;
  ViewWindow window = AllBut(whole, 0);
  window.origin[dim] = first;
  window.shape[dim] = length;
  window.runs[dim].step = step;
  window.runs[dim].is_periodic = counts_from_start && size % step == 0 && length == size / step;
  return window;
}

absl::StatusOr<ViewWindow> NarrowWindow(const Call& call, const Shape& whole) {
  ASSIGN_OR_RETURN(const int dim, CheckCutDim(call, whole));
  ASSIGN_OR_RETURN(const int64_t start, CheckPlace(call, "start", whole[dim], whole[dim]));
  const int64_t length = call.Int("length");
  if (length < 0 || length > whole[dim] - start) {
    return BadArgument(call, "length", absl::StrCat("a length from 0 to ", whole[dim] - start));
  }
  ViewWindow window = AllBut(whole, 0);
  window.origin[dim] = start;
  window.shape[dim] = length;
  window.runs[dim].is_periodic = false;
  return window;
}

absl::StatusOr<ViewWindow> SelectWindow(const Call& call, const Shape& whole) {
  ASSIGN_OR_RETURN(const int dim, CheckCutDim(call, whole));
  ViewWindow window = AllBut(whole, 1U << dim);
  ASSIGN_OR_RETURN(window.origin[dim], CheckPlace(call, "index", whole[dim], whole[dim] - 1));
  return window;
}

absl::StatusOr<ViewWindow> DiagonalWindow(const Call& call, const Shape& whole) {
  const int dims = static_cast<int>(whole.size());
  ASSIGN_OR_RETURN(const int rows, CheckDim(call, "dim1", dims));
  ASSIGN_OR_RETURN(const int columns, CheckDim(call, "dim2", dims));
  if (rows == columns) return BadArgument(call, "dim2", "another dim than 'dim1'");
  return Diagonal(whole, call.Int("offset"), rows, columns);
}

absl::StatusOr<ViewWindow> MatrixDiagonalWindow(const Call& call, const Shape& whole) {
  return Diagonal(whole, call.Int("diagonal"), 0, 1);
}

}  // namespace shardwise
