#include "engine/sim/distributed.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/sim/reduction.h"

namespace shardwise {

DistributedTensor DistributedTensor::Clone() const {
  DistributedTensor clone = *this;
  for (Tensor& piece : clone.pieces) piece = piece.Clone();
  return clone;
}

std::vector<const Tensor*> DistributedTensor::PiecesAt(const Group& group) const {
  std::vector<const Tensor*> held;
  held.reserve(group.size());
  for (const int64_t position : group) held.push_back(&pieces[position]);
  return held;
}

absl::Status CheckPieces(const DistributedTensor& tensor, const Mesh& mesh) {
  RETURN_IF_ERROR(CheckLayout(tensor.spec.layout, mesh.axes(), tensor.spec.dims()));
  if (tensor.pieces.size() != mesh.rank_count()) {
    return Invalid("expected ", mesh.rank_count(), " pieces, found ", tensor.pieces.size());
  }
  const std::vector<Piece> pieces = PiecesOf(tensor.spec.shape, tensor.spec.layout, mesh);
  for (int64_t position = 0; position < pieces.size(); ++position) {
    const Tensor& held = tensor.pieces[position];
    const Shape& shape = pieces[position].shape;
    if (held.shape() == shape && held.elements() == ElementCount(shape)) continue;
    return Invalid("expected a piece of shape ", ToString(shape), " on rank ",
                   mesh.RankAt(position), ", found ", ToString(held.shape()));
  }
  return absl::OkStatus();
}

int64_t CopyOverlap(const Tensor& source, const Piece& from, Tensor& target, const Piece& to) {
  int64_t count = 0;
  ForEachStretch(from, to, [&](Stretch stretch) {
    std::copy_n(source.values().begin() + stretch.from, stretch.length,
                target.values().begin() + stretch.to);
    count += stretch.length;
  });
  return count;
}

DistributedTensor Distribute(const Tensor& whole, Layout layout, const Mesh& mesh, Random& random,
                             absl::Span<const double> ties) {
  AxisSet pending = layout.partial_axes();
  // Only equal terms are sure to have an average that is an integer.
  if (!IsFloating(whole.dtype())) pending &= ~layout.AxesWith(Placement::Partial(Reduce::kAvg));
  const std::vector<Tensor> terms = Reduction(layout, pending, mesh, whole.dtype())
                                        .Unfold(whole, mesh.GroupSize(pending), random, ties);
  const std::vector<Piece> pieces = PiecesOf(whole.shape(), layout, mesh);
  const Piece all = WholePiece(whole.shape());
  DistributedTensor tensor = {.spec = {whole.shape(), whole.dtype(), layout}};
  tensor.pieces.reserve(pieces.size());
  for (const Piece& piece : pieces) tensor.pieces.emplace_back(piece.shape, whole.dtype());
  for (const Group& group : GroupsAlong(pending, mesh)) {
    for (size_t i = 0; i < group.size(); ++i) {
      CopyOverlap(terms[i], all, tensor.pieces[group[i]], pieces[group[i]]);
    }
  }
  return tensor;
}

Tensor Assemble(const DistributedTensor& tensor, const Mesh& mesh) {
  const TensorSpec& spec = tensor.spec;
  const Reduction reduction(spec.layout, spec.layout.partial_axes(), mesh, spec.dtype);
  const std::vector<Piece> pieces = PiecesOf(spec.shape, spec.layout, mesh);
  Tensor whole(spec.shape, spec.dtype);
  for (const Group& group : GroupsAlong(spec.layout.partial_axes(), mesh)) {
    CopyOverlap(reduction.Fold(tensor.PiecesAt(group)), pieces[group[0]], whole,
                WholePiece(spec.shape));
  }
  return whole;
}

}  // namespace shardwise
