#include "engine/sim/distributed.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/sim/reduction.h"

namespace shardwise {
namespace {

void CopyRun(const Tensor& source, int64_t read, int64_t count, Tensor& target, int64_t written) {
  const int64_t width = PartCount(source.dtype());
  std::copy_n(source.parts().begin() + read * width, count * width,
              target.parts().begin() + written * width);
}

// `read` and `written` are the positions that the dims before `dim` lead to.
void CopyFrom(int dim, int64_t read, int64_t written, const Tensor& source, const Piece& from,
              Tensor& target, const Piece& to) {
  const int64_t count = dim < source.dims() ? from.shape[dim] : 1;
  if (dim < source.dims()) {
    read = read * source.shape()[dim] + from.offsets[dim];
    written = written * target.shape()[dim] + to.offsets[dim];
  }
  if (dim + 1 >= source.dims()) {
    CopyRun(source, read, count, target, written);
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    CopyFrom(dim + 1, read + i, written + i, source, from, target, to);
}

}  // namespace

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
  RETURN_IF_ERROR(CheckLayout(tensor.spec.layout, tensor.spec.shape, mesh));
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

void CopyBox(const Tensor& source, const Piece& from, Tensor& target, const Piece& to) {
  CopyFrom(0, 0, 0, source, from, target, to);
}

DistributedTensor Distribute(const Tensor& whole, Layout layout, const Mesh& mesh, Random& random,
                             absl::Span<const double> ties) {
  AxisSet pending = layout.partial_axes();
  // Only equal terms are sure to have an average that is an integer.
  if (!IsFloating(whole.dtype())) pending &= ~layout.AxesWith(Placement::Partial(Reduce::kAvg));
  const std::vector<Tensor> terms = Reduction(layout, pending, mesh, whole.dtype())
                                        .Unfold(whole, mesh.GroupSize(pending), random, ties);
  const std::vector<Piece> pieces = PiecesOf(whole.shape(), layout, mesh);
  DistributedTensor tensor = {.spec = {whole.shape(), whole.dtype(), layout}};
  tensor.pieces.reserve(pieces.size());
  for (const Piece& piece : pieces) tensor.pieces.emplace_back(piece.shape, whole.dtype());
  for (const Group& group : GroupsAlong(pending, mesh)) {
    for (size_t i = 0; i < group.size(); ++i) {
      ForEachStretch(whole.shape(), layout, mesh, group[i], [&](Stretch stretch) {
        CopyRun(terms[i], stretch.to, stretch.length, tensor.pieces[group[i]], stretch.from);
      });
    }
  }
  return tensor;
}

Tensor Assemble(const DistributedTensor& tensor, const Mesh& mesh) {
  const TensorSpec& spec = tensor.spec;
  const Reduction reduction(spec.layout, spec.layout.partial_axes(), mesh, spec.dtype);
  Tensor whole(spec.shape, spec.dtype);
  for (const Group& group : GroupsAlong(spec.layout.partial_axes(), mesh)) {
    const Tensor value = reduction.Fold(tensor.PiecesAt(group));
    ForEachStretch(spec.shape, spec.layout, mesh, group[0], [&](Stretch stretch) {
      CopyRun(value, stretch.from, stretch.length, whole, stretch.to);
    });
  }
  return whole;
}

}  // namespace shardwise
