#include "engine/op/steps.h"

#include <algorithm>
#include <limits>

namespace shardwise {

Shape ShapeOf(const Value& tensor) {
  const auto* spec = tensor.If<TensorSpec>();
  return spec != nullptr ? spec->shape : Shape();
}

Value Converted(LocalProgram& p, const Value& tensor, DType dtype) {
  const auto* spec = tensor.If<TensorSpec>();
  if (spec != nullptr && spec->dtype == dtype) return tensor;
  return p.Run("aten._to_copy.default", {tensor}, {{"dtype", dtype}});
}

Value Reshaped(LocalProgram& p, const Value& tensor, const Shape& shape) {
  return ShapeOf(tensor) == shape ? tensor : p.Run("aten.reshape.default", {tensor, shape});
}

Value Narrowed(LocalProgram& p, const Value& tensor, int dim, Interval part) {
  const auto* spec = tensor.If<TensorSpec>();
  if (spec != nullptr && part == Interval{.size = spec->size(dim)}) return tensor;
  return p.Run("aten.slice.Tensor", {tensor, dim, part.start, part.end()});
}

Value Excerpt(LocalProgram& p, const Value& tensor, const Piece& box, const Value& fill) {
  const Shape shape = ShapeOf(tensor);
  if (shape.size() != box.shape.size()) return {};
  IntList pad;
  bool overlaps = true;
  for (size_t dim = shape.size(); dim-- > 0;) {
    const int64_t end = box.offsets[dim] + box.shape[dim];
    pad.insert(pad.end(), {-box.offsets[dim], end - shape[dim]});
    overlaps &= std::max<int64_t>(box.offsets[dim], 0) < std::min(end, shape[dim]);
  }
  while (!pad.empty() && pad.back() == 0 && pad.end()[-2] == 0) pad.erase(pad.end() - 2, pad.end());
  if (pad.empty()) return tensor;
  return overlaps ? p.Run("aten.constant_pad_nd.default", {tensor, pad, fill})
                  : p.Run("aten.new_full.default", {tensor, box.shape, fill});
}

Value ExtremeOf(DType dtype, bool highest) {
  if (IsFloating(dtype)) return (highest ? 1 : -1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::kBool) return highest;
  const int value_bits = std::min(8 * ByteSize(dtype) - (IsUnsigned(dtype) ? 0 : 1), 63);
  const int64_t most = std::numeric_limits<int64_t>::max() >> (63 - value_bits);
  if (highest) return most;
  return IsUnsigned(dtype) ? 0 : -most - 1;
}

}  // namespace shardwise
