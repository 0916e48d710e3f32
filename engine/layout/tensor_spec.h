// A distributed tensor without its data, and the piece of it that each rank holds.
#ifndef SHARDWISE_ENGINE_LAYOUT_TENSOR_SPEC_H_
#define SHARDWISE_ENGINE_LAYOUT_TENSOR_SPEC_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "engine/layout/dtype.h"
#include "engine/layout/layout.h"
#include "engine/layout/mesh.h"
#include "engine/layout/shape.h"

namespace shardwise {

struct TensorSpec {
  Shape shape;
  DType dtype = DType::kFloat32;
  Layout layout;
  // The caller's handle. It is never read, and comes back in the slot that the tensor is bound to.
  int id = -1;

  int dims() const { return static_cast<int>(shape.size()); }
  int64_t elements() const { return ElementCount(shape); }
  // A negative `dim` counts from the end. Outside the shape the size is 1, as broadcasting has it.
  int64_t size(int64_t dim) const {
    if (dim < 0) dim += dims();
    return dim >= 0 && dim < dims() ? shape[dim] : 1;
  }
};

// "float32[4, 8]".
std::string ToString(const TensorSpec& tensor);

// Refuses negative sizes, and tensors past the limits.
absl::Status CheckShape(const Shape& shape, DType dtype);

// Refuses a layout that names an axis or a dim that does not exist, or that mixes reductions
// or patterns.
absl::Status CheckLayout(Layout layout, int axes, int dims);
// The same, and a strided split whose groups do not divide some piece that it is given.
absl::Status CheckLayout(Layout layout, const Shape& shape, const Mesh& mesh);

// A stretch of one dim.
struct Interval {
  int64_t start = 0;
  int64_t size = 0;

  int64_t end() const { return start + size; }
  friend bool operator==(Interval, Interval) = default;
};

// Part `index` of `whole`, cut into `parts` as torch.chunk cuts: late parts may be short or empty.
Interval Chunk(Interval whole, int64_t parts, int64_t index);

// A box within a tensor.
struct Piece {
  IntList offsets;
  Shape shape;

  friend bool operator==(const Piece&, const Piece&) = default;
};

// What the rank at `coordinate` holds. On a strided or ragged dim that is several stretches
// joined, and the offset is the first one's; pieces.h lists them.
Piece PieceAt(const Shape& shape, Layout layout, const Mesh& mesh, const Coordinate& coordinate);

// The shape of the first rank's piece, which no other exceeds on any dim. A ragged dim has the
// length that the busiest rank is priced at, whatever the routing.
Shape LargestPiece(const Shape& shape, Layout layout, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_TENSOR_SPEC_H_
