#include "engine/sim/compare.h"

#include <algorithm>
#include <cmath>

#include "engine/sim/limits.h"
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

// Holds the elements of one group's value to those expected.
class Judge {
 public:
  // `terms` are empty if no reduction is pending.
  Judge(const Reduction& reduction, absl::Span<const Tensor* const> terms, DType dtype,
        const Tolerance& tolerance)
      : reduction_(reduction), terms_(terms), dtype_(dtype), tolerance_(tolerance) {}

  bool Accepts(double actual, double expected, int64_t element) const {
    return Same(actual, expected) || (IsFloating(dtype_) && IsClose(actual, expected, element)) ||
           IsExcused(actual, expected, element);
  }

 private:
  bool IsClose(double actual, double expected, int64_t element) const {
    double magnitude = std::abs(expected);
    if (reduction_.is_arithmetic() && !reduction_.is_product()) {
      for (const Tensor* term : terms_) magnitude += std::abs((*term)[element]);
    }
    return std::isfinite(actual) && std::isfinite(expected) &&
           std::abs(actual - expected) <= tolerance_.relative * magnitude + tolerance_.absolute;
  }

  bool IsExcused(double actual, double expected, int64_t element) const {
    const auto overflowed = [&](double value) {
      return IsFloating(dtype_) ? !std::isfinite(value) : !(std::abs(value) < kMaxExactInteger);
    };
    const auto is_out_of_range = [&](double value) {
      return IsFloating(dtype_) ? !std::isnormal(value) : overflowed(value);
    };
    const auto any = [&](const auto& holds) {
      return holds(actual) || holds(expected) ||
             std::ranges::any_of(terms_,
                                 [&](const Tensor* term) { return holds((*term)[element]); });
    };
    if (terms_.empty())
      return tolerance_.excuses_overflow && (overflowed(expected) || std::isnan(actual));
    return (tolerance_.excuses_overflow && any(overflowed)) ||
           (tolerance_.excuses_long_products && reduction_.is_product() && any(is_out_of_range)) ||
           (tolerance_.excuses_infinities && reduction_.is_arithmetic() && std::isinf(expected) &&
            std::isnan(actual));
  }

  const Reduction& reduction_;
  absl::Span<const Tensor* const> terms_;
  DType dtype_;
  const Tolerance& tolerance_;
};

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
    const Judge judge(reduction, terms, spec.dtype, tolerance);
    ForEachStretch(pieces[group[0]], whole, [&](Stretch stretch) {
      for (int64_t i = 0; i < stretch.length && !difference; ++i) {
        const double got = value[stretch.from + i];
        const double wanted = expected[stretch.to + i];
        if (judge.Accepts(got, wanted, stretch.from + i)) continue;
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
