#include "engine/sim/compare.h"

#include <cmath>

#include "engine/sim/reduction.h"

namespace shardwise {
namespace {

bool Same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

IntList IndexIn(const Piece& piece, int64_t position) {
  IntList index = piece.offsets;
  for (size_t dim = index.size(); dim-- > 0; position /= piece.shape[dim]) {
    index[dim] += position % piece.shape[dim];
  }
  return index;
}

// `terms` are those that were added or multiplied to give `actual`, their element `element`.
bool IsClose(double actual, double expected, absl::Span<const Tensor* const> terms, int64_t element,
             const Tolerance& tolerance) {
  if (std::isinf(expected)) {
    return tolerance.excuses_infinities && !terms.empty() && std::isnan(actual);
  }
  double magnitude = std::abs(expected);
  for (const Tensor* term : terms) magnitude += std::abs((*term)[element]);
  return std::isfinite(actual) &&
         std::abs(actual - expected) <= tolerance.relative * magnitude + tolerance.absolute;
}

}  // namespace

std::optional<Difference> Compare(const DistributedTensor& actual, const Tensor& expected,
                                  const Mesh& mesh, const Tolerance& tolerance) {
  const TensorSpec& spec = actual.spec;
  const Reduction reduction(spec.layout, spec.layout.partial_axes(), mesh, spec.dtype);
  const std::vector<Piece> pieces = PiecesOf(spec.shape, spec.layout, mesh);
  const Piece whole = WholePiece(spec.shape);
  std::optional<Difference> difference;
  for (const Group& group : GroupsAlong(spec.layout.partial_axes(), mesh)) {
    std::vector<const Tensor*> terms;
    if (group.size() > 1) terms = actual.PiecesAt(group);
    const Tensor value = terms.empty() ? actual.pieces[group[0]] : reduction.Fold(terms);
    if (!reduction.is_arithmetic()) terms.clear();
    ForEachStretch(pieces[group[0]], whole, [&](Stretch stretch) {
      for (int64_t i = 0; i < stretch.length && !difference; ++i) {
        const double got = value[stretch.from + i];
        const double wanted = expected[stretch.to + i];
        if (Same(got, wanted) ||
            (IsFloating(spec.dtype) && IsClose(got, wanted, terms, stretch.from + i, tolerance))) {
          continue;
        }
        difference = {group[0], {IndexIn(whole, stretch.to + i), wanted, got}};
      }
    });
    if (difference) break;
  }
  return difference;
}

std::optional<Difference> ComparePieces(const DistributedTensor& actual,
                                        const DistributedTensor& expected, const Mesh& mesh) {
  for (int64_t position = 0; position < actual.pieces.size(); ++position) {
    const Tensor& got = actual.pieces[position];
    const Tensor& wanted = expected.pieces[position];
    for (int64_t i = 0; i < wanted.elements(); ++i) {
      const double value = i < got.elements() ? got[i] : NAN;
      if (Same(value, wanted[i])) continue;
      const TensorSpec& spec = expected.spec;
      const Piece piece = PieceAt(spec.shape, spec.layout, mesh, mesh.CoordinateAt(position));
      return Difference{position, {IndexIn(piece, i), wanted[i], value}};
    }
  }
  return std::nullopt;
}

}  // namespace shardwise
