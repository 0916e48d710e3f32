#include "rules/movement/selection.h"

#include <algorithm>
#include <bit>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/infer.h"

namespace shardwise {
namespace {

// Checks an entry that starts at `dim` of `self`, and returns how many dims it indexes.
absl::StatusOr<int> CheckEntry(const Call& call, const TensorSpec& entry, int dim) {
  const TensorSpec& self = call.Tensor("self");
  if (!IsMask(entry.dtype)) {
    if (entry.dtype == DType::kInt32 || entry.dtype == DType::kInt64) return 1;
    return BadArgument(call, "indices", "dtypes int32, int64, bool or uint8");
  }
  if (entry.dims() == 0 || dim + entry.dims() > self.dims() ||
      !std::equal(entry.shape.begin(), entry.shape.end(), self.shape.begin() + dim)) {
    return BadArgument(
        call, "indices",
        absl::StrCat("a mask that matches ", ToString(self.shape), " from dim ", dim));
  }
  return entry.dims();
}

void LayOut(const Shape& whole, DimSet indexed, const Shape& block, IndexSelection& selection) {
  const int first = std::countr_zero(indexed);
  const bool are_neighbours = std::has_single_bit((indexed >> first) + 1);
  selection.block_begin = are_neighbours ? first : 0;
  selection.block_end = selection.block_begin + static_cast<int>(block.size());
  for (int dim = 0; dim < whole.size(); ++dim) {
    if (Contains(indexed, dim)) continue;
    selection.shape.push_back(whole[dim]);
    selection.kept.push_back(dim);
  }
  selection.shape.insert(selection.shape.begin() + selection.block_begin, block.begin(),
                         block.end());
  selection.kept.insert(selection.kept.begin() + selection.block_begin, block.size(), -1);
}

}  // namespace

absl::StatusOr<IndexSelection> SelectionOf(const Call& call) {
  const TensorSpec& self = call.Tensor("self");
  IndexSelection selection;
  Shape block;
  DimSet indexed = 0;
  bool indexes_empty_dim = false;
  int dim = 0;
  for (const Slot& entry : call.Tensors("indices")) {
    if (dim >= self.dims()) {
      return BadArgument(call, "indices",
                         absl::StrCat("indices for at most ", Counted(self.dims(), "dim")));
    }
    selection.first_dims.push_back(dim);
    if (!entry) {
      ++dim;
      continue;
    }
    ASSIGN_OR_RETURN(const int dims, CheckEntry(call, *entry, dim));
    const bool is_mask = IsMask(entry->dtype);
    ++(is_mask ? selection.mask_entries : selection.integer_entries);
    indexes_empty_dim |= !is_mask && self.shape[dim] == 0;
    ASSIGN_OR_RETURN(
        block, Within("argument 'indices'", Broadcast(block, is_mask ? Shape{1} : entry->shape)));
    indexed |= ((1U << dims) - 1) << dim;
    dim += dims;
  }
  if (indexed == 0) return BadArgument(call, "indices", "at least one tensor");
  if (indexes_empty_dim && ElementCount(block) > 0) {
    return BadArgument(call, "indices", "no indices into an empty dim");
  }
  LayOut(self.shape, indexed, block, selection);
  return selection;
}

}  // namespace shardwise
