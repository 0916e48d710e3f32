#include "engine/sim/reduction.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace shardwise {
namespace {

// Whether sums of many such values are exact.
bool IsShort(double value) {
  return std::abs(value) < 0x1p20 && value * 0x1p20 == std::trunc(value * 0x1p20);
}

// Draws the terms of one tensor's elements. The first term is the one that makes up the value.
class TermDrawer {
 public:
  TermDrawer(const Tensor& value, Random& random)
      : values_(value.values()),
        dtype_(value.dtype()),
        random_(random),
        scale_(random.Pick(std::array{1, 4, 4, 16})) {}

  void Addends(double value, absl::Span<double> terms) {
    std::fill(terms.begin(), terms.end(), 0);
    terms[0] = value;
    if (IsFloating(dtype_) && !IsShort(value)) {
      // Noise would round the value, but doubling it and taking it away does not.
      if (!std::isfinite(2 * value)) return;
      terms[0] = 2 * value;
      terms[1] = -value;
      return;
    }
    if (std::abs(value) > 0x1p52) return;
    for (size_t i = 1; i < terms.size(); ++i) {
      terms[i] = i > 1 && random_.OneIn(8) ? terms[i - 1] : Noise();
      if (IsUnsigned(dtype_)) terms[i] = std::min(std::abs(terms[i]), terms[0]);
      terms[0] -= terms[i];
    }
    terms[0] = StoredAs(dtype_, terms[0]);
  }

  // `side` is -1 for terms that a maximum hides, and 1 for those of a minimum.
  void Bounds(double value, double side, absl::Span<double> terms) {
    terms[0] = value;
    for (double& term : terms.subspan(1)) {
      term = dtype_ == DType::kBool ? random_.Below(2) : Noise();
      if ((term - value) * side < 0) term = 2 * value - term;
      const bool is_hidden = (term - value) * side >= 0 && StoredAs(dtype_, term) == term;
      if (!is_hidden || (IsUnsigned(dtype_) && term < 0)) term = value;
    }
  }

  void Factors(double value, absl::Span<double> terms) {
    terms[0] = value;
    // A bound on how far the product strays keeps it clear of overflow on large meshes.
    constexpr size_t kMostScaled = 8;
    for (size_t i = 1; i < terms.size(); ++i) {
      const double size = i < kMostScaled ? random_.Pick(std::array{1.0, 2.0, 2.0, 0.5}) : 1;
      terms[i] = IsUnsigned(dtype_) || random_.OneIn(2) ? size : -size;
      const double rest = terms[0] / terms[i];
      const bool fits = StoredAs(dtype_, terms[i]) == terms[i] && StoredAs(dtype_, rest) == rest;
      if (!fits || rest * terms[i] != terms[0]) terms[i] = 1;
      terms[0] /= terms[i];
    }
  }

 private:
  double Noise() {
    if (random_.OneIn(6)) return 0;
    // The tensor's own elements bring ties, and the op's scalars if the trial has those.
    if (const double other = random_.Pick(values_); random_.OneIn(4) && IsShort(other)) {
      return other;
    }
    if (!IsFloating(dtype_)) return random_.Between(-scale_, scale_);
    return random_.Between(-256, 256) * scale_ / 256.0;
  }

  absl::Span<const double> values_;
  DType dtype_;
  Random& random_;
  int scale_;
};

}  // namespace

Reduction::Reduction(Layout layout, AxisSet axes, const Mesh& mesh, DType dtype) : dtype_(dtype) {
  for (const int axis : EachAxis(axes & layout.partial_axes())) {
    if (mesh.size(axis) == 1) continue;
    kind_ = layout[axis].reduce();
    if (kind_ == Reduce::kAvg) divisor_ *= mesh.size(axis);
  }
  if (kind_ == Reduce::kAvg) kind_ = Reduce::kSum;
  if (dtype == DType::kBool && is_arithmetic()) {
    kind_ = kind_ == Reduce::kSum ? Reduce::kMax : Reduce::kMin;
    divisor_ = 1;
  }
}

double Reduction::Combine(double a, double b) const {
  if (is_arithmetic()) {
    const double result = kind_ == Reduce::kSum ? a + b : a * b;
    return IsFloating(dtype_) || divisor_ != 1 ? result : StoredAs(dtype_, result);
  }
  if (std::isnan(b)) return b;
  return kind_ == Reduce::kMax ? std::max(a, b) : std::min(a, b);
}

Tensor Reduction::Fold(absl::Span<const Tensor* const> terms) const {
  Tensor folded = terms[0]->Clone();
  const absl::Span<double> values = folded.values();
  for (const Tensor* term : terms.subspan(1)) {
    const absl::Span<const double> addends = term->values();
    for (size_t i = 0; i < values.size(); ++i) values[i] = Combine(values[i], addends[i]);
  }
  if (divisor_ == 1) return folded;
  for (double& value : values) value = StoredAs(dtype_, value / divisor_);
  return folded;
}

std::vector<Tensor> Reduction::Unfold(const Tensor& value, int64_t count, Random& random) const {
  if (count == 1) return {value};
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  while (tensors.size() < count) tensors.emplace_back(value.shape(), value.dtype());
  TermDrawer drawer(value, random);
  std::vector<double> terms(count);
  for (int64_t i = 0; i < value.elements(); ++i) {
    if (kind_ == Reduce::kSum) {
      drawer.Addends(value[i], absl::MakeSpan(terms));
    } else if (kind_ == Reduce::kProduct) {
      drawer.Factors(value[i], absl::MakeSpan(terms));
    } else {
      drawer.Bounds(value[i], kind_ == Reduce::kMax ? -1 : 1, absl::MakeSpan(terms));
    }
    std::rotate(terms.begin(), terms.begin() + random.Below(count), terms.end());
    // Every term is a multiple of the divisor, so an average over some of the axes is exact too.
    for (int64_t rank = 0; rank < count; ++rank) tensors[rank][i] = terms[rank] * divisor_;
  }
  return tensors;
}

}  // namespace shardwise
