#include "engine/layout/digits.h"

namespace shardwise {

std::optional<std::vector<Digit>> DigitsOf(const TensorSpec& tensor, int dim, const Mesh& mesh) {
  if (tensor.shape[dim] == 0) return std::nullopt;
  std::vector<Digit> digits;
  for (const int axis : SplitOrder(tensor.layout, dim)) {
    // The axis counts its groups in a piece, which lacks the digits that are taken.
    if (Contains(tensor.layout.ragged_axes(), axis)) return std::nullopt;
    int64_t runs = tensor.layout.groups(axis);
    auto next = digits.begin();
    for (; next != digits.end() && runs % next->runs == 0; ++next) runs *= mesh.size(next->axis);
    const int64_t room = next == digits.end() ? tensor.shape[dim] : next->runs;
    if (room % (runs * mesh.size(axis)) != 0) return std::nullopt;
    digits.insert(next, {axis, runs});
  }
  return digits;
}

}  // namespace shardwise
