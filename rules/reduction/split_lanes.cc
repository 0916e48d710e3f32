#include "rules/reduction/split_lanes.h"

namespace shardwise::reduction {

IntList ListOf(DimSet dims) {
  IntList list;
  for (; dims != 0; dims &= dims - 1) list.push_back(std::countr_zero(dims));
  return list;
}

// An empty list of dims would stand for all.
Value SumOver(LocalProgram& p, const Value& tensor, DimSet dims) {
  return dims == 0 ? tensor : p.Run("aten.sum.dim_IntList", {tensor, ListOf(dims), true});
}

void SplitLanes(const Call& call, Strategies& s, Results results, const Rewrite& rewrite,
                bool unordered) {
  if (!s.features().collectives || call.inputs().empty() || !call.inputs()[0]) return;
  const DimSet along = LaneDims(call);
  // Lanes of one element have rows of their own, which pass pending reductions.
  if (LaneLength(call.inputs()[0]->shape, along) < 2) return;
  for (const int64_t dim : ListOf(along)) {
    RowBuilder row = s.Row();
    for (int slot = 0; slot < call.slots().size(); ++slot) {
      const bool is_result = slot >= call.inputs().size() || IsOutArgument(call, slot);
      if (!is_result || results == Results::kSplitAlike) row.SetSlot(slot, Placement::Shard(dim));
    }
    row.WithRewrite(rewrite);
    if (unordered) row.AlsoStrided();
  }
}

}  // namespace shardwise::reduction
