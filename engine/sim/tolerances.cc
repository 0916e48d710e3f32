#include "engine/sim/tolerances.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/sim/characters.h"

namespace shardwise {
namespace {

// Rounding at float64 stays orders of magnitude below these, and a wrong row far above.
constexpr double kRelativeError = 1e-9;
constexpr double kErrorOfLargest = 1e-13;
// No product of fewer plain elements leaves the range of a double.
constexpr int64_t kLongProduct = 32;

// At other scales only gross errors are sought: those that a threshold or a cast makes.
constexpr double kScaledErrorOfLargest = 1e-7;
constexpr double kNudge = 0x1p-40;
constexpr double kErrorOfNudge = 1e3;
// An element that a nudge moves by this share of the largest has crossed a step of the op.
constexpr double kJump = 1e-3;

// Infinite if the result is rounding alone, as one is that should cancel to zero.
double RoundingOf(const Tensor& expected, const Tensor& moved, double largest) {
  double drift = 0;
  int64_t steady = 0;
  int64_t jumped = 0;
  for (int64_t i = 0; i < expected.elements(); ++i) {
    const double change = std::abs(moved[i] - expected[i]);
    if (!std::isfinite(change) || (moved[i] == 0 && expected[i] == 0)) continue;
    if (change > kJump * largest) {
      ++jumped;
    } else {
      ++steady;
      drift = std::max(drift, change);
    }
  }
  return jumped > steady ? std::numeric_limits<double>::infinity() : kErrorOfNudge * drift;
}

}  // namespace

Tolerances::Tolerances(const Call& call)
    : has_long_input_(std::ranges::any_of(
          call.inputs(),
          [](const Slot& input) { return input && input->elements() > kLongProduct; })),
      seen_(call.slots().size()) {}

Tolerances::Extent Tolerances::ExtentOf(const Tensor& tensor) {
  Extent extent = {.is_finite = true};
  for (const double value : tensor.parts()) {
    extent.is_finite &= std::isfinite(value);
    if (std::isfinite(value)) extent.largest = std::max(extent.largest, std::abs(value));
  }
  return extent;
}

void Tolerances::Observe(const SlotData& expected) {
  for (size_t slot = 0; slot < seen_.size(); ++slot) {
    if (!expected[slot]) continue;
    const Extent extent = ExtentOf(*expected[slot]);
    seen_[slot].largest = std::max(seen_[slot].largest, extent.largest);
    seen_[slot].is_finite |= extent.is_finite;
  }
}

std::vector<Tolerance> Tolerances::AtPlainScale(const SlotData& expected, int trial) const {
  std::vector<Tolerance> tolerances(seen_.size());
  for (size_t slot = 0; slot < seen_.size(); ++slot) {
    if (!expected[slot]) continue;
    // A result that is tiny in every trial is held to its own scale, unless it is rounding alone.
    const double largest = seen_[slot].largest;
    const double unit = largest < kErrorOfLargest ? 1 : std::min(largest, 1.0);
    tolerances[slot] = {
        .relative = kRelativeError,
        .absolute = kErrorOfLargest * ExtentOf(*expected[slot]).largest + kRelativeError * unit,
        .excuses_infinities = seen_[slot].is_finite,
        .excuses_long_products = IsExtreme(trial) || (has_long_input_ && !BoundsProducts(trial)),
        .excuses_overflow = IsExtreme(trial)};
  }
  return tolerances;
}

std::vector<Tolerance> Tolerances::AtOtherScale(const SlotData& expected, const SlotData& moved) {
  std::vector<Tolerance> tolerances(expected.size());
  for (size_t slot = 0; slot < expected.size(); ++slot) {
    if (!expected[slot]) continue;
    const double largest = ExtentOf(*expected[slot]).largest;
    tolerances[slot] = {
        .relative = kRelativeError,
        .absolute = kScaledErrorOfLargest * largest +
                    RoundingOf(expected[slot]->AsReal(), moved[slot]->AsReal(), largest) +
                    std::numeric_limits<double>::min(),
        .excuses_long_products = true,
        .excuses_overflow = true};
  }
  return tolerances;
}

bool Nudge(SlotData& inputs, Random random) {
  bool has_moved = false;
  for (std::optional<Tensor>& input : inputs) {
    if (!input || !IsFloating(input->dtype())) continue;
    const auto is_plain = [](double value) {
      return !std::isfinite(value) || std::abs(value) <= 256;
    };
    const auto is_tiny = [](double value) { return std::abs(value) < 0x1p-10; };
    const absl::Span<double> values = input->parts();
    const bool is_zero = std::ranges::count(values, 0.0) == values.size();
    if (is_zero ||
        (std::ranges::all_of(values, is_plain) && !std::ranges::all_of(values, is_tiny))) {
      continue;
    }
    for (double& value : values) value *= 1 - kNudge * random.Below(1024) / 1024;
    has_moved = true;
  }
  return has_moved;
}

}  // namespace shardwise
