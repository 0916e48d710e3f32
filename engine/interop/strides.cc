// A strided layout as a plain one of another shape.
#include <algorithm>

#include "engine/base/status.h"
#include "engine/interop/interop.h"
#include "engine/layout/digits.h"
#include "engine/layout/layout_text.h"

namespace shardwise {

absl::StatusOr<TensorSpec> WithoutStrides(const TensorSpec& tensor, const Mesh& mesh) {
  RETURN_IF_ERROR(CheckLayout(tensor.layout, tensor.shape, mesh));
  if (tensor.layout.is_ragged()) return Invalid("no shape shows a ragged split as a plain one");
  TensorSpec plain = {.dtype = tensor.dtype,
                      .layout = tensor.layout.Without(tensor.layout.split_axes())};
  for (int dim = 0; dim < tensor.dims(); ++dim) {
    std::optional<std::vector<Digit>> digits(std::in_place);
    if ((tensor.layout.AxesSplitting(dim) & tensor.layout.strided_axes()) != 0) {
      digits = DigitsOf(tensor, dim, mesh);
    } else {
      for (const int axis : SplitOrder(tensor.layout, dim)) digits->push_back({axis, 0});
    }
    if (!digits) {
      return Invalid("no shape shows the strides of ", ToString(tensor.layout, mesh), " on dim ",
                     dim, " of size ", tensor.shape[dim], " as even, plain splits");
    }
    int64_t passed = 1;  // The product of the new dims so far.
    int64_t cut = 1;     // The runs that the axes so far leave.
    for (const auto [axis, runs] : *digits) {
      if (runs > cut) plain.shape.push_back(runs / std::exchange(passed, runs));
      if (plain.dims() >= kMaxDims) return Invalid("its strides need more dims than ", kMaxDims);
      plain.layout = plain.layout.With(axis, Placement::Shard(plain.dims()));
      cut = std::max<int64_t>(runs * mesh.size(axis), 1);
    }
    plain.shape.push_back(tensor.shape[dim] / passed);
  }
  RETURN_IF_ERROR(CheckShape(plain.shape, plain.dtype));
  return plain;
}

}  // namespace shardwise
