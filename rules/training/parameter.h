// An optimiser updates each element on its own. So the tensors of a parameter's shape split alike,
// those of one element stay R, and nothing may be a pending reduction.
#ifndef SHARDWISE_RULES_TRAINING_PARAMETER_H_
#define SHARDWISE_RULES_TRAINING_PARAMETER_H_

#include <string_view>

#include "engine/base/status.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"

namespace shardwise {

inline absl::Status ExpectLikeParam(const Call& call, Names tensors) {
  for (const std::string_view name : tensors) {
    RETURN_IF_ERROR(ExpectFloating(call, name));
    RETURN_IF_ERROR(ExpectShape(call, name, call.Tensor("param").shape));
  }
  return absl::OkStatus();
}

inline absl::Status ExpectOneElement(const Call& call, Names tensors) {
  for (const std::string_view name : tensors) {
    if (call.Has(name) && call.Tensor(name).elements() != 1) {
      return BadArgument(call, name, "a tensor of one element");
    }
  }
  return absl::OkStatus();
}

inline void SplitLikeParam(const Call& call, Strategies& s, Operands operands) {
  for (int dim = 0; dim < call.Tensor("param").dims(); ++dim) s.Row().Shard(dim, operands);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_TRAINING_PARAMETER_H_
