#include "engine/layout/tensor_spec.h"

#include <algorithm>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/pieces.h"
#include "engine/layout/token_routing.h"

namespace shardwise {

std::string ToString(const TensorSpec& tensor) {
  return absl::StrCat(ToString(tensor.dtype), ToString(tensor.shape));
}

absl::Status CheckShape(const Shape& shape, DType dtype) {
  if (shape.size() > kMaxDims) {
    return Invalid("a tensor of ", shape.size(), " dims is past the limit of ", kMaxDims, " dims");
  }
  // Empty dims count as 1, so that no product of some of the sizes can overflow either.
  int64_t bytes = ByteSize(dtype);
  for (const int64_t size : shape) {
    if (size < 0) return Invalid("shape ", ToString(shape), " has a negative size");
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMaxTensorBytes) {
      return Invalid("shape ", ToString(shape), " is too large: the limit is 2^56 bytes a tensor");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLayout(Layout layout, int axes, int dims) {
  if (layout.AxesUnlike(Layout()) >> axes != 0) {
    return Invalid("more placements than the mesh's ", Counted(axes, "axis", "axes"));
  }
  for (const int axis : EachAxis(layout.split_axes())) {
    if (layout[axis].dim() < dims) continue;
    return Invalid("S(", layout[axis].dim(), ") is out of range for a tensor of ",
                   Counted(dims, "dim"));
  }
  if (layout.MixesReductions()) {
    return Invalid("two kinds of pending reduction on one tensor; only P(sum) and P(avg) may mix");
  }
  for (const int ragged : EachAxis(layout.ragged_axes())) {
    for (const int other : EachAxis(layout.AxesWith(layout[ragged]) & ~layout.ragged_axes())) {
      if (layout.turn(other) > layout.turn(ragged) && layout.pattern(other).is_plain()) continue;
      return Invalid("dim ", layout[ragged].dim(),
                     " is ragged, so another axis can split it only plainly, and in a later turn");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLayout(Layout layout, const Shape& shape, const Mesh& mesh) {
  RETURN_IF_ERROR(CheckLayout(layout, mesh.axes(), static_cast<int>(shape.size())));
  if (layout.is_ragged()) RETURN_IF_ERROR(RaggedRows().Add(shape, layout));
  for (int dim = 0; layout.is_strided() && dim < shape.size(); ++dim) {
    AxisSet later = layout.AxesSplitting(dim);
    for (const int axis : SplitOrder(layout, dim)) {
      const int64_t groups = layout.groups(axis);
      const IntList given = *PieceSizes(shape[dim], layout.WithoutInnermost(later), dim, mesh);
      for (const int64_t size : given) {
        if (size % groups == 0) continue;
        return Invalid("S(", dim, "/", groups, ") needs ", groups, " equal groups, but axis ",
                       Quoted(mesh.name(axis)), " is given ", size, " elements of dim ", dim);
      }
      later &= ~(1U << axis);
    }
  }
  return absl::OkStatus();
}

Interval Chunk(Interval whole, int64_t parts, int64_t index) {
  const int64_t step = CeilDiv(whole.size, parts);
  const int64_t start = std::min(whole.size, step * index);
  return {.start = whole.start + start, .size = std::min(step, whole.size - start)};
}

Piece PieceAt(const Shape& shape, Layout layout, const Mesh& mesh, const Coordinate& coordinate) {
  Piece piece;
  for (int dim = 0; dim < shape.size(); ++dim) {
    const Interval held = layout.AxesSplitting(dim) == 0
                              ? Interval{.size = shape[dim]}
                              : JoinedAt(shape[dim], layout, dim, mesh, coordinate);
    piece.offsets.push_back(held.start);
    piece.shape.push_back(held.size);
  }
  return piece;
}

Shape LargestPiece(const Shape& shape, Layout layout, const Mesh& mesh) {
  Shape piece = shape;
  if (layout.is_plain()) {
    for (const int axis : EachAxis(layout.split_axes())) {
      int64_t& size = piece[layout[axis].dim()];
      size = CeilDiv(size, mesh.size(axis));
    }
    return piece;
  }
  for (int dim = 0; dim < shape.size(); ++dim) {
    piece[dim] = PricedRows(shape[dim], layout, dim, mesh, {});
    for (const int axis : SplitOrder(layout, dim)) {
      if (Contains(layout.ragged_axes(), axis)) continue;
      const int64_t groups = layout.groups(axis);
      piece[dim] = groups * CeilDiv(piece[dim] / groups, mesh.size(axis));
    }
  }
  return piece;
}

}  // namespace shardwise
