// The forms of torch_npu's grouped matmul, for its rule and its kernel.
#ifndef SHARDWISE_RULES_NPU_GROUPED_MATMUL_H_
#define SHARDWISE_RULES_NPU_GROUPED_MATMUL_H_

#include <cstdint>

#include "engine/op/call.h"

namespace shardwise::npu {

// The values of `group_type`: the dim that `group_list` cuts.
inline constexpr int64_t kGroupsOfRows = 0;
inline constexpr int64_t kGroupsOfDepth = 2;

// The values of `group_list_type`: what it holds for each group.
inline constexpr int64_t kEnds = 0;
inline constexpr int64_t kSizes = 1;
inline constexpr int64_t kNumbersAndSizes = 2;

// The values of `act_type`.
enum class Activation : uint8_t { kNone, kRelu, kTanhGelu, kFastGelu = 4, kSilu };

// Null unless this is the overload that takes integers, and it has some.
inline const IntList* ListedEnds(const Call& call) {
  const auto* ends = call.Get("group_list").If<IntList>();
  return ends != nullptr && !ends->empty() ? ends : nullptr;
}

inline bool HasGroupList(const Call& call) {
  return call.Get("group_list").If<IntList>() ? ListedEnds(call) != nullptr
                                              : call.Has("group_list");
}

inline bool CutsDepth(const Call& call) {
  return call.IntOr("group_type", kGroupsOfRows) == kGroupsOfDepth;
}

// Whether the groups' rows are stacked in one result.
inline bool HasOneResult(const Call& call) { return call.IntOr("split_item", 0) >= 2; }

}  // namespace shardwise::npu

#endif  // SHARDWISE_RULES_NPU_GROUPED_MATMUL_H_
