#include "engine/sim/reduction.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>

#include "engine/sim/characters.h"

namespace shardwise {
namespace {

// A multiple of 2^-28 of a magnitude, and no more than this many times it, adds up exactly.
constexpr double kQuantum = 0x1p-28;
constexpr double kMostMagnitudes = 32;
// Terms are tied with no more elements than a cache holds.
constexpr int64_t kTiedElements = 1024;

// The power of two that terms of `value` are measured in. Plain values share one, so that their
// terms meet plain thresholds.
double MagnitudeOf(double value) {
  const double size = std::abs(value);
  const bool is_plain = (size >= 0x1p-6 && size <= 16) || !std::isnormal(size);
  return is_plain ? 1 : std::ldexp(1, std::ilogb(size));
}

bool AddsExactly(double value, double magnitude) {
  if (!(std::abs(value) <= kMostMagnitudes * magnitude)) return false;
  const double quanta = value / (magnitude * kQuantum);
  return quanta == static_cast<int64_t>(quanta);
}

// Draws the terms of one tensor's elements. The first term is the one that makes up the value.
class TermDrawer {
 public:
  TermDrawer(const Tensor& value, absl::Span<const double> ties, Random& random)
      : elements_(value.elements()),
        first_values_(value.values().first(std::min(elements_, kTiedElements))),
        ties_(ties),
        dtype_(value.dtype()),
        random_(random),
        scale_(random.Pick(std::array{1, 4, 4, 16})) {}

  void Addends(double value, absl::Span<double> terms) {
    std::fill(terms.begin(), terms.end(), 0);
    terms[0] = value;
    const double magnitude = MagnitudeOf(value);
    if (IsFloating(dtype_) && std::isfinite(value) && !AddsExactly(value, magnitude)) {
      // Noise would round the value, but these do not.
      const double first = value * random_.Pick(std::array{2.0, 2.0, 0.5, 1.0});
      if (!IsInRange(dtype_, first) || !std::isnormal(first)) return;
      terms[0] = first;
      terms[1] = value - first;
      return;
    }
    if (!IsFloating(dtype_) && std::abs(value) > 0x1p44) return;
    for (size_t i = 1; i < terms.size(); ++i) {
      double term = i > 1 && random_.OneIn(8) ? terms[i - 1] : Tie();
      if (!AddsExactly(term, magnitude)) term = Noise(magnitude);
      if (IsUnsigned(dtype_)) term = std::min(std::abs(term), terms[0]);
      if (!Fits(term) || !Fits(terms[0] - term)) continue;
      terms[i] = IsFloating(dtype_) ? term : StoredAs(dtype_, term);
      terms[0] -= term;
    }
    terms[0] = StoredAs(dtype_, terms[0]);
  }

  // `side` is -1 for terms that a maximum hides, and 1 for those of a minimum.
  void Bounds(double value, double side, absl::Span<double> terms) {
    terms[0] = value;
    for (double& term : terms.subspan(1)) {
      term = dtype_ == DType::kBool ? Bool(side) : Tie();
      if (std::isnan(term)) term = Noise(MagnitudeOf(value));
      if ((term - value) * side < 0) term = 2 * value - term;
      const bool exists = IsInRange(dtype_, term) || (IsFloating(dtype_) && std::isinf(term));
      const bool is_hidden = (term - value) * side >= 0;
      if (!exists || !is_hidden) term = value;
    }
  }

  void Factors(double value, absl::Span<double> terms) {
    terms[0] = value;
    // Few ranks and few elements are scaled, so that no product of terms strays far.
    constexpr size_t kMostScaledRanks = 8;
    constexpr int64_t kScaledElements = 32;
    const bool is_scaled = random_.OneIn(1 + elements_ / kScaledElements);
    for (size_t i = 1; i < terms.size(); ++i) {
      const double size =
          is_scaled && i < kMostScaledRanks ? random_.Pick(std::array{1.0, 2.0, 2.0, 0.5}) : 1;
      terms[i] = IsUnsigned(dtype_) || random_.OneIn(2) ? size : -size;
      const double rest = terms[0] / terms[i];
      const bool fits = IsInRange(dtype_, terms[i]) && IsInRange(dtype_, rest);
      if (!fits || rest * terms[i] != terms[0]) terms[i] = 1;
      terms[0] /= terms[i];
    }
  }

 private:
  // Now and then another element, or a value that the trial should meet. Otherwise NaN.
  double Tie() {
    // A lone element has few chances to meet one, and nothing to gain from meeting itself.
    const bool is_lone = elements_ == 1 && !ties_.empty();
    if (is_lone ? random_.OneIn(4) : !random_.OneIn(3)) return NAN;
    const bool is_own = !is_lone && (ties_.empty() || random_.OneIn(2));
    const double tie = random_.Pick(is_own ? first_values_ : ties_);
    return IsFloating(dtype_) || IsInRange(dtype_, tie) ? tie : NAN;
  }

  // A mask may have one element that counts, and equal terms there would show nothing.
  double Bool(double side) { return random_.OneIn(8) == (side < 0) ? 1 : 0; }

  double Noise(double magnitude) {
    if (random_.OneIn(6)) return 0;
    const double noise = random_.Between(-256, 256) * scale_ * magnitude / 256;
    return IsFloating(dtype_) ? noise : std::round(noise) + 0.0;
  }

  // The terms of a small integer may wrap around, as its sums do.
  bool Fits(double term) const {
    if (IsFloating(dtype_)) {
      return std::abs(term) < 128 || !std::isfinite(term) || IsInRange(dtype_, term);
    }
    return ByteSize(dtype_) <= 2 || IsInRange(dtype_, term);
  }

  int64_t elements_;
  absl::Span<const double> first_values_;
  absl::Span<const double> ties_;
  DType dtype_;
  Random& random_;
  int scale_;
};

// ---- Products and extremes of complex numbers. Their sums go part by part.

using Complex = std::complex<double>;

Complex ComplexAt(const Tensor& tensor, int64_t position) {
  return {tensor.parts()[2 * position], tensor.parts()[2 * position + 1]};
}

void Store(Complex value, int64_t position, Tensor& tensor) {
  tensor.parts()[2 * position] = value.real();
  tensor.parts()[2 * position + 1] = value.imag();
}

// Complex numbers have no order, so a pending extreme may pass only where any order would do. This
// one is a scramble, which copying keeps and no arithmetic does.
uint64_t PlaceInOrder(Complex value) {
  const auto bits = [](double part) { return std::bit_cast<uint64_t>(part + 0.0); };
  return Random(bits(value.real())).Fork(bits(value.imag())).Next();
}

Complex Combined(Reduce kind, Complex a, Complex b) {
  if (kind == Reduce::kProduct) return a == 1.0 ? b : b == 1.0 ? a : a * b;
  return (PlaceInOrder(a) < PlaceInOrder(b)) == (kind == Reduce::kMax) ? b : a;
}

void DrawComplexTerms(Reduce kind, const Tensor& value, Random& random,
                      std::vector<Tensor>& terms) {
  constexpr std::array<Complex, 3> kQuarterTurns = {{{0, 1}, {-1, 0}, {0, -1}}};
  for (int64_t i = 0; i < value.elements(); ++i) {
    Complex own = ComplexAt(value, i);
    const bool is_finite = std::isfinite(std::abs(own));
    const int64_t owner = random.Below(terms.size());
    for (int64_t rank = 0; rank < terms.size(); ++rank) {
      Complex term = kind == Reduce::kProduct ? 1 : own;
      if (is_finite && rank != owner && kind == Reduce::kProduct) {
        term = random.Pick(kQuarterTurns);
        own *= std::conj(term);
      } else if (is_finite) {
        const Complex other = own + Complex(random.Between(-8, 8), random.Between(-8, 8));
        if (kind != Reduce::kProduct && Combined(kind, own, other) == own) term = other;
      }
      Store(term, i, terms[rank]);
    }
    Store(own, i, terms[owner]);
  }
}

}  // namespace

Reduction::Reduction(Layout layout, AxisSet axes, const Mesh& mesh, DType dtype) : dtype_(dtype) {
  for (const int axis : EachAxis(axes & layout.partial_axes())) {
    if (mesh.size(axis) == 1) continue;
    kind_ = layout[axis].reduce();
    if (kind_ == Reduce::kAvg) divisor_ *= mesh.size(axis);
  }
  SettleKind();
}

Reduction::Reduction(Reduce reduce, int64_t divisor, DType dtype)
    : kind_(reduce), divisor_(static_cast<double>(divisor)), dtype_(dtype) {
  SettleKind();
}

void Reduction::SettleKind() {
  if (kind_ == Reduce::kAvg) kind_ = Reduce::kSum;
  if (dtype_ == DType::kBool && is_arithmetic()) {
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
  if (IsComplex(dtype_) && kind_ != Reduce::kSum) {
    for (const Tensor* term : terms.subspan(1)) {
      for (int64_t i = 0; i < folded.elements(); ++i) {
        Store(Combined(kind_, ComplexAt(folded, i), ComplexAt(*term, i)), i, folded);
      }
    }
    return folded;
  }
  const absl::Span<double> values = folded.parts();
  for (const Tensor* term : terms.subspan(1)) {
    const absl::Span<const double> addends = term->parts();
    for (size_t i = 0; i < values.size(); ++i) values[i] = Combine(values[i], addends[i]);
  }
  if (divisor_ == 1) return folded;
  for (double& value : values) value = StoredAs(dtype_, value / divisor_);
  return folded;
}

std::vector<Tensor> Reduction::Unfold(const Tensor& value, int64_t count, Random& random,
                                      absl::Span<const double> ties) const {
  if (count == 1) return {value};
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  while (tensors.size() < count) tensors.emplace_back(value.shape(), value.dtype());
  if (IsComplex(dtype_) && kind_ != Reduce::kSum) {
    DrawComplexTerms(kind_, value, random, tensors);
    return tensors;
  }
  const Tensor parts = value.AsReal();
  TermDrawer drawer(parts, ties, random);
  std::vector<double> terms(count);
  for (int64_t i = 0; i < parts.elements(); ++i) {
    if (kind_ == Reduce::kSum) {
      drawer.Addends(parts[i], absl::MakeSpan(terms));
    } else if (kind_ == Reduce::kProduct) {
      drawer.Factors(parts[i], absl::MakeSpan(terms));
    } else {
      drawer.Bounds(parts[i], kind_ == Reduce::kMax ? -1 : 1, absl::MakeSpan(terms));
    }
    std::rotate(terms.begin(), terms.begin() + random.Below(count), terms.end());
    // Every term is a multiple of the divisor, so an average over some of the axes is exact too.
    for (int64_t rank = 0; rank < count; ++rank) tensors[rank].parts()[i] = terms[rank] * divisor_;
  }
  return tensors;
}

}  // namespace shardwise
