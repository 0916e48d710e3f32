// Small steps that the rules and shape functions of this folder share.
#ifndef SHARDWISE_RULES_MOVEMENT_DIMS_H_
#define SHARDWISE_RULES_MOVEMENT_DIMS_H_

#include <algorithm>
#include <string_view>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"

namespace shardwise {

// Starts the row in which a split of dim `from` of "self" is a split of dim `to` of the results.
inline RowBuilder CarrySplit(Strategies& s, int from, int to) {
  return s.Row().Shard(from, {"self"}).Shard(to, kAllResults);
}

// The argument "dim" as a dim of "self", for a call that inference has accepted.
inline int DimOfSelf(const Call& call) {
  return WrapDim(call.Int("dim"), call.Tensor("self").dims());
}

inline absl::Status ExpectAtLeastDims(const Call& call, std::string_view tensor, int dims) {
  if (call.Tensor(tensor).dims() >= dims) return absl::OkStatus();
  return BadArgument(call, tensor, absl::StrCat("a tensor of at least ", Counted(dims, "dim")));
}

// Refuses a tensor that cannot be repeated to fill `shape`.
inline absl::Status ExpectExpandsTo(const Call& call, std::string_view tensor, const Shape& shape) {
  const Shape& own = call.Tensor(tensor).shape;
  const auto fills = [](int64_t size, int64_t wanted) { return size == wanted || size == 1; };
  if (own.size() <= shape.size() && std::equal(own.rbegin(), own.rend(), shape.rbegin(), fills)) {
    return absl::OkStatus();
  }
  return BadArgument(call, tensor, absl::StrCat("a shape that broadcasts to ", ToString(shape)));
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_DIMS_H_
