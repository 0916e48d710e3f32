// What `self[indices]` selects, where each entry of "indices" is None, integers or a mask.
#ifndef SHARDWISE_RULES_MOVEMENT_SELECTION_H_
#define SHARDWISE_RULES_MOVEMENT_SELECTION_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise {

constexpr bool IsMask(DType dtype) { return dtype == DType::kBool || dtype == DType::kUInt8; }

// The entries broadcast to a block of points, in which a mask counts as a list of its true
// elements. The selection has the dims of that block, and the dims of `self` that no entry indexes.
struct IndexSelection {
  Shape shape;
  // For each dim, the dim of `self` that it keeps, or -1 if it is a dim of the block.
  IntList kept;
  // The block stands where the indexed dims did if they are neighbours, and otherwise first.
  int block_begin = 0;
  int block_end = 0;
  // For each entry of "indices", the first dim of `self` that it indexes.
  IntList first_dims;
  int integer_entries = 0;
  int mask_entries = 0;

  // With masks: the size of the block's last dim, along which their true elements are listed.
  int64_t& mask_count() { return shape[block_end - 1]; }
};

// Refuses indices that do not fit "self". It takes every mask to have one true element.
absl::StatusOr<IndexSelection> SelectionOf(const Call& call);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_SELECTION_H_
