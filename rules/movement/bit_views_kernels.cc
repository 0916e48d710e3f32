// Kernels of bit_views.cc. A tensor holds doubles, so view.dtype rounds each to its dtype, writes
// the bytes that a device would hold, and reads those.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "rules/movement/kernels.h"

namespace shardwise {
namespace {

constexpr int kByte = 8;

struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  int bias;
};

FloatFormat FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3:
      return {4, 3, 7};
    case DType::kFloat8E4M3Uz:
      return {4, 3, 8};
    case DType::kFloat8E5M2:
      return {5, 2, 15};
    case DType::kFloat8E5M2Uz:
      return {5, 2, 16};
    case DType::kFloat8E8M0:
      return {8, 0, 127};
    case DType::kFloat16:
      return {5, 10, 15};
    case DType::kBFloat16:
      return {8, 7, 127};
    case DType::kFloat32:
      return {8, 23, 127};
    default:
      return {11, 52, 1023};
  }
}

uint64_t Ones(int bits) { return (uint64_t{1} << bits) - 1; }

uint64_t Encoded(double value, DType dtype) {
  if (!IsFloating(dtype)) {
    if (!(std::abs(value) < 0x1p53)) Refuse("an integer is too large to simulate");
    return static_cast<uint64_t>(static_cast<int64_t>(value));
  }
  const auto [exponent_bits, fraction_bits, bias] = FormatOf(dtype);
  const int width = exponent_bits + fraction_bits;
  const uint64_t sign = std::signbit(value) ? uint64_t{1} << width : 0;
  if (std::isnan(value)) return Ones(width);
  if (std::isinf(value)) return sign | Ones(exponent_bits) << fraction_bits;
  // The leading 1 carries into the exponent, so one sum serves subnormal numbers too.
  const int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
  const double digits = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
  const uint64_t size =
      (static_cast<uint64_t>(exponent + bias - 1) << fraction_bits) + static_cast<uint64_t>(digits);
  return sign | std::min(size, Ones(width));
}

// The top exponent is read like any other. As NaNs, all its patterns would look alike, and so
// would a right result and a wrong one.
double Decoded(uint64_t bits, DType dtype) {
  if (!IsFloating(dtype)) return StoredAs(dtype, static_cast<double>(static_cast<int64_t>(bits)));
  const auto [exponent_bits, fraction_bits, bias] = FormatOf(dtype);
  const int exponent = static_cast<int>(bits >> fraction_bits & Ones(exponent_bits));
  const bool is_normal = exponent > 0 || fraction_bits == 0;
  const uint64_t digits = (bits & Ones(fraction_bits)) | uint64_t{is_normal} << fraction_bits;
  const double size =
      std::ldexp(static_cast<double>(digits), (is_normal ? exponent : 1) - bias - fraction_bits);
  return bits >> (exponent_bits + fraction_bits) == 0 ? size : -size;
}

bool IsLong(DType dtype) { return IsInteger(dtype) && ByteSize(dtype) == kByte; }

void Reinterpret(const Call& /*call*/, Tensors& t) {
  const Tensor& self = t.In("self");
  if (self.dims() > 1 && self.size(-1) == 0 && ByteSize(t.Out().dtype()) > ByteSize(self.dtype())) {
    Refuse("ATen gives an empty last dim strides that make no wider elements");
  }
  const Tensor from = self.AsReal();
  Tensor to = t.Out().AsReal();
  if (from.dtype() == to.dtype()) {
    std::ranges::copy(from.values(), to.values().begin());
    return;
  }
  // Only data that is nearly all zeros would run, and that would pass a wrong row.
  if (IsLong(to.dtype()) || (IsLong(from.dtype()) && IsFloating(to.dtype()))) {
    Refuse("these bytes make integers past 2^53, the simulator's limit");
  }
  std::vector<uint8_t> bytes;
  for (const double value : from.values()) {
    const uint64_t bits = Encoded(value, from.dtype());
    for (int i = 0; i < ByteSize(from.dtype()); ++i) {
      bytes.push_back(static_cast<uint8_t>(bits >> kByte * i));
    }
  }
  auto next = bytes.begin();
  for (double& value : to.values()) {
    uint64_t bits = 0;
    for (int i = 0; i < ByteSize(to.dtype()); ++i) bits |= uint64_t{*next++} << kByte * i;
    value = Decoded(bits, to.dtype());
  }
}

}  // namespace

void AddBitViewKernels(Kernels& kernels) {
  kernels.Add({"view.dtype", "view_as_complex", "view_as_real"}, Reinterpret);
}

}  // namespace shardwise
