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

// Holds the elements of one group's value to those expected, and complex ones part by part.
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
      for (const Tensor* term : terms_) magnitude += std::abs(term->parts()[element]);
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
                                 [&](const Tensor* term) { return holds(term->parts()[element]); });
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
  const Piece whole = WholePiece(spec.shape);
  const int64_t width = PartCount(spec.dtype);
  std::optional<Difference> difference;
  for (const Group& group : GroupsAlong(spec.layout.partial_axes(), mesh)) {
    std::vector<const Tensor*> terms;
    if (group.size() > 1) terms = actual.PiecesAt(group);
    const Tensor value = terms.empty() ? actual.pieces[group[0]] : reduction.Fold(terms);
    const Judge judge(reduction, terms, spec.dtype, tolerance);
    ForEachStretch(spec.shape, spec.layout, mesh, group[0], [&](Stretch stretch) {
      for (int64_t i = 0; i < stretch.length * width && !difference; ++i) {
        const double got = value.parts()[stretch.from * width + i];
        const double wanted = expected.parts()[stretch.to * width + i];
        if (judge.Accepts(got, wanted, stretch.from * width + i)) continue;
        difference = {group[0], {IndexIn(whole, stretch.to + i / width), wanted, got}};
      }
    });
    if (difference) break;
  }
  return difference;
}

std::optional<Difference> ComparePieces(const DistributedTensor& actual,
                                        const DistributedTensor& expected, const Mesh& mesh) {
  for (int64_t position = 0; position < actual.pieces.size(); ++position) {
    const absl::Span<const double> got = actual.pieces[position].parts();
    const absl::Span<const double> wanted = expected.pieces[position].parts();
    for (int64_t part = 0; part < wanted.size(); ++part) {
      const double value = part < got.size() ? got[part] : NAN;
      if (Same(value, wanted[part])) continue;
      const TensorSpec& spec = expected.spec;
      const int64_t i = part / PartCount(spec.dtype);
      int64_t in_whole = 0;
      ForEachStretch(spec.shape, spec.layout, mesh, position, [&](Stretch stretch) {
        if (stretch.from <= i) in_whole = stretch.to + i - stretch.from;
      });
      return Difference{position, {IndexIn(WholePiece(spec.shape), in_whole), wanted[part], value}};
    }
  }
  return std::nullopt;
}

}  // namespace shardwise
