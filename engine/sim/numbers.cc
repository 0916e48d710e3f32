#include "engine/sim/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace shardwise {
namespace {

// About this many elements of a kNearOne tensor are not 1 or -1.
constexpr int64_t kFactorsNotOne = 16;
// Small enough to be an exponent.
constexpr double kSpike = 9;

bool IsSet(Density density, bool is_exception, Random& random) {
  switch (density) {
    case Density::kAll:
      return true;
    case Density::kAllButOne:
      return !is_exception;
    case Density::kMost:
      return !random.OneIn(8);
    case Density::kHalf:
      return random.OneIn(2);
    case Density::kFew:
      return random.OneIn(8);
    case Density::kOne:
      return is_exception;
    case Density::kNone:
      break;
  }
  return false;
}

// What the elements of a scaled trial stay below. It leaves room for terms that are larger.
double ScaleOf(Values values, DType dtype, const Setting& setting) {
  if (!IsFloating(dtype)) {
    // Small integers go far enough to wrap around. Others pass the range of the next narrower one,
    // and are taken not to overflow their own.
    const int bytes = ByteSize(dtype);
    return bytes == 1 ? 120 : bytes == 2 ? 30000 : bytes == 4 ? 0x1p17 : 0x1p34;
  }
  // Converting a float past the range is undefined.
  double scale = setting.has_int32_result                             ? 0x1p24
                 : values == Values::kHuge || values == Values::kBand ? 0x1p120
                                                                      : 0x1p34;
  while (!IsInRange(dtype, 2 * scale)) scale /= 2;
  return scale;
}

class NumberDrawer {
 public:
  NumberDrawer(Values values, const Setting& setting, const Tensor& tensor, Random& random)
      : values_(values),
        ties_(setting.ties),
        tensor_(tensor),
        dtype_(tensor.dtype()),
        scale_(ScaleOf(values, dtype_, setting)),
        band_(std::min(BandOf(setting.trial), std::ilogb(scale_) - kBandBits)),
        random_(random) {
    // Plain scalars are met by kTies, which leaves kAtScalars free to mix scales.
    const auto is_plain = [](double tie) { return std::abs(std::ilogb(tie)) <= 4; };
    if (values == Values::kAtScalars && std::ranges::all_of(ties_, is_plain)) ties_ = {};
  }

  double At(int64_t position) {
    const double value = Float(position);
    if (IsFloating(dtype_)) return value;
    const double whole = std::copysign(std::ceil(std::abs(value)), value);
    return StoredAs(dtype_, IsUnsigned(dtype_) ? std::abs(whole) : whole);
  }

 private:
  double Float(int64_t position) {
    constexpr int64_t kSteps = int64_t{1} << kGridBits;
    const double positive = static_cast<double>(random_.Between(1, kSteps)) / kSteps;
    const double either = random_.OneIn(2) ? positive : -positive;
    switch (values_) {
      case Values::kMixed:
      case Values::kNan:
      case Values::kInfinite:
        return 4 * either;
      case Values::kSmall:
      case Values::kSpikes:
        return either;
      case Values::kWide:
        return (IsInteger(dtype_) && ByteSize(dtype_) == 1 ? scale_ : 16) * either;
      case Values::kPositive:
        return 4 * positive;
      case Values::kNegative:
        return -4 * positive;
      case Values::kWhole:
        return random_.Between(-3, 3);
      case Values::kRamp:
        return std::round(16 * RampAt(tensor_.shape(), position)) - 8 + either / 2;
      case Values::kNearOne:
        return std::copysign(NearOne(), either);
      case Values::kLarge:
      case Values::kHuge:
        return scale_ * either;
      case Values::kTiny:
        return 0x1p-60 * either;
      case Values::kBand:
        return std::ldexp(either, band_ + static_cast<int>(random_.Between(1, kBandBits)));
      case Values::kAtScalars:
        return InRangeOr(AtScalar(either), either);
      case Values::kTies:
        break;
    }
    return InRangeOr(random_.Pick(ties_), 1);
  }

  double NearOne() {
    if (!random_.OneIn(std::max<int64_t>(2, tensor_.elements() / kFactorsNotOne))) return 1;
    return random_.Pick(std::array{0.5, 0.75, 1.5, 2.0, 3.0});
  }

  double AtScalar(double either) {
    if (ties_.empty()) return std::ldexp(either, random_.Between(-16, std::ilogb(scale_)));
    const double scalar = random_.Pick(ties_);
    if (random_.OneIn(4)) return random_.OneIn(4) ? -scalar : scalar;
    return std::ldexp(either, std::ilogb(scalar) + 2);
  }

  // An integer that is out of range wraps around instead.
  double InRangeOr(double value, double otherwise) const {
    const bool fits = IsFloating(dtype_) ? IsInRange(dtype_, value) : std::abs(value) <= 0x1p44;
    return fits ? value : otherwise;
  }

  Values values_;
  absl::Span<const double> ties_;
  const Tensor& tensor_;
  DType dtype_;
  double scale_;
  int band_;
  Random& random_;
};

// In the first round these begin at the first element, which one rank holds of every tensor.
void AddOutliers(Values values, bool is_first_round, Random& random, Tensor& tensor) {
  using Limits = std::numeric_limits<double>;
  const DType dtype = tensor.dtype();
  const int64_t count = tensor.elements();
  const auto put = [&](int64_t position, double first, double second) {
    if (random.OneIn(2) && count == 1) std::swap(first, second);
    tensor[(position + 1) % count] = second;
    tensor[position] = first;
  };
  const int64_t position = is_first_round ? 0 : random.Below(count);
  if (values == Values::kSpikes && dtype != DType::kBool) {
    put(random.Below(count), kSpike, IsUnsigned(dtype) ? 0 : -kSpike);
  } else if (values == Values::kNan && IsFloating(dtype)) {
    tensor[position] = Limits::quiet_NaN();
  } else if (values == Values::kInfinite && IsFloating(dtype)) {
    put(position, Limits::infinity(), -Limits::infinity());
  }
}

}  // namespace

double RampAt(const Shape& shape, int64_t position) {
  double sum = 0;
  int dims = 0;
  for (size_t dim = shape.size(); dim-- > 0; position /= shape[dim]) {
    if (shape[dim] == 1) continue;
    sum += static_cast<double>(position % shape[dim]) / (shape[dim] - 1);
    ++dims;
  }
  return dims == 0 ? 0 : sum / dims;
}

void FillFreely(Character character, const Setting& setting, bool with_zeros, Random& random,
                Tensor& tensor) {
  const bool is_mask = tensor.dtype() == DType::kBool;
  const Density density = is_mask ? character.mask : character.numbers;
  const int64_t exception = random.Below(tensor.elements());
  NumberDrawer drawer(character.values, setting, tensor, random);
  const absl::Span<double> values = tensor.values();
  for (int64_t i = 0; i < values.size(); ++i) {
    if (with_zeros && !IsSet(density, i == exception, random)) continue;
    values[i] = is_mask ? 1 : drawer.At(i);
    if (density == Density::kOne && values[i] == 0) values[i] = 1;
  }
  AddOutliers(character.values, /*is_first_round=*/setting.trial < kTrialCharacters, random,
              tensor);
  if (!with_zeros) std::ranges::replace(values, 0.0, 1.0);
}

}  // namespace shardwise
