// Element types, under PyTorch's names.
#ifndef SHARDWISE_ENGINE_LAYOUT_DTYPE_H_
#define SHARDWISE_ENGINE_LAYOUT_DTYPE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwise {

// Ordered by kind: bool, integers, floats, complex numbers.
enum class DType : uint8_t {
  kBool,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat8E4M3,
  kFloat8E4M3Uz,
  kFloat8E5M2,
  kFloat8E5M2Uz,
  kFloat8E8M0,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

constexpr bool IsInteger(DType dtype) { return dtype >= DType::kUInt8 && dtype <= DType::kInt64; }
constexpr bool IsUnsigned(DType dtype) { return dtype >= DType::kUInt8 && dtype <= DType::kUInt64; }
constexpr bool IsComplex(DType dtype) { return dtype >= DType::kComplex64; }
// True for complex numbers too.
constexpr bool IsFloating(DType dtype) { return dtype > DType::kInt64; }

int ByteSize(DType dtype);
std::string_view ToString(DType dtype);

// Reads "bfloat16", "bf16" or "torch.bfloat16", in any letter case.
absl::StatusOr<DType> ParseDType(std::string_view text);

// The narrowest type that holds both, as torch.promote_types.
DType Promote(DType a, DType b);

// Whether a result may be stored in `to` without dropping to a lower kind, as torch.can_cast.
bool CanCast(DType from, DType to);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_DTYPE_H_
