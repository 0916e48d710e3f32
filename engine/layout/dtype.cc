#include "engine/layout/dtype.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

struct DTypeFacts {
  int bytes;
  std::array<std::string_view, 4> names;  // The first is the one that we print.
};

// In the order of DType. The short names are PyTorch's, which count bits.
constexpr std::array<DTypeFacts, 20> kFacts = {{
    {1, {"bool", "b8"}},
    {1, {"uint8", "u8", "byte"}},
    {2, {"uint16", "u16"}},
    {4, {"uint32", "u32"}},
    {8, {"uint64", "u64"}},
    {1, {"int8", "i8"}},
    {2, {"int16", "i16", "short"}},
    {4, {"int32", "i32", "int"}},
    {8, {"int64", "i64", "long"}},
    {1, {"float8_e4m3fn", "f8e4m3fn"}},
    {1, {"float8_e4m3fnuz", "f8e4m3fnuz"}},
    {1, {"float8_e5m2", "f8e5m2"}},
    {1, {"float8_e5m2fnuz", "f8e5m2fnuz"}},
    {1, {"float8_e8m0fnu", "f8e8m0fnu"}},
    {2, {"float16", "f16", "fp16", "half"}},
    {2, {"bfloat16", "bf16"}},
    {4, {"float32", "f32", "fp32", "float"}},
    {8, {"float64", "f64", "fp64", "double"}},
    {8, {"complex64", "c64", "cfloat"}},
    {16, {"complex128", "c128", "cdouble"}},
}};

int Kind(DType dtype) {
  if (IsFloating(dtype)) return IsComplex(dtype) ? 3 : 2;
  return IsInteger(dtype) ? 1 : 0;
}

DType SignedHolding(DType unsigned_type) {
  if (unsigned_type == DType::kUInt8) return DType::kInt16;
  return unsigned_type == DType::kUInt16 ? DType::kInt32 : DType::kInt64;
}

}  // namespace

int ByteSize(DType dtype) { return kFacts[static_cast<int>(dtype)].bytes; }

std::string_view ToString(DType dtype) { return kFacts[static_cast<int>(dtype)].names[0]; }

absl::StatusOr<DType> ParseDType(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view name = lower;
  for (const std::string_view prefix : {"torch.", "paddle.", "np.", "numpy.", "jnp."}) {
    if (absl::ConsumePrefix(&name, prefix)) break;
  }
  if (name.size() == 2 && name[1] == '8' && lower != name && !lower.starts_with("torch.")) {
    return Invalid("dtype ", Quoted(text),
                   ": NumPy counts bytes there, and PyTorch bits; spell it out");
  }
  for (size_t i = 0; i < kFacts.size() && !name.empty(); ++i) {
    const auto& names = kFacts[i].names;
    if (std::find(names.begin(), names.end(), name) != names.end()) return static_cast<DType>(i);
  }
  std::vector<std::string_view> known;
  known.reserve(kFacts.size());
  for (const DTypeFacts& facts : kFacts) known.push_back(facts.names[0]);
  const std::string hint = DidYouMean(name, known);
  return Invalid("unknown dtype ", Quoted(text),
                 hint.empty() ? "; expected a name such as float32, bfloat16 or int64" : hint);
}

DType Promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::kFloat16 && high == DType::kBFloat16) return DType::kFloat32;
  if (low == DType::kFloat64 && high == DType::kComplex64) return DType::kComplex128;
  if (IsUnsigned(low) && IsInteger(high) && !IsUnsigned(high)) {
    return std::max(SignedHolding(low), high);
  }
  return high;
}

bool CanCast(DType from, DType to) { return Kind(from) <= Kind(to); }

}  // namespace shardwise
