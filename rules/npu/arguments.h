// Reading and checking what torch_npu's ops take.
#ifndef SHARDWISE_RULES_NPU_ARGUMENTS_H_
#define SHARDWISE_RULES_NPU_ARGUMENTS_H_

#include <cstdint>
#include <string_view>

#include "engine/op/domain.h"
#include "engine/op/infer.h"

namespace shardwise::npu {

inline absl::Status ExpectAllFloating(const Call& call, Names tensors) {
  for (const std::string_view name : tensors) RETURN_IF_ERROR(ExpectFloating(call, name));
  return absl::OkStatus();
}

inline absl::Status ExpectAllShaped(const Call& call, Names tensors, const Shape& shape) {
  for (const std::string_view name : tensors) RETURN_IF_ERROR(ExpectShape(call, name, shape));
  return absl::OkStatus();
}

// For a `bool?`.
inline bool IsSet(const Call& call, std::string_view flag) {
  return call.Has(flag) && call.Bool(flag);
}

// The cumulative ends of `count` runs that together have `total` elements.
inline Domain EndsUpTo(int64_t total, int64_t count) {
  return {.kind = Domain::Kind::kSorted,
          .high = static_cast<double>(total) + 1,
          .confine = [total, count](int64_t position, double drawn) {
            return position + 1 == count ? static_cast<double>(total) : drawn;
          }};
}

// What an integer that stands for a dtype means: PyTorch's ScalarType, or a format that only the
// device knows, which a tensor holds as uint8.
struct NumberFormat {
  DType stored = DType::kUInt8;
  bool is_devices = false;
  int per_element = 1;  // Two for a format of 4 bits.
};

absl::StatusOr<NumberFormat> FormatNamedBy(const Call& call, std::string_view argument);

}  // namespace shardwise::npu

#endif  // SHARDWISE_RULES_NPU_ARGUMENTS_H_
