// A sum of products over labelled dims, as einsum and tensordot state it.
#ifndef SHARDWISE_RULES_CONTRACTION_EINSUM_H_
#define SHARDWISE_RULES_CONTRACTION_EINSUM_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise {

// Labels count from 0. Those of the result come first, in its order, and the rest are summed over.
struct Contraction {
  std::vector<IntList> labels;  // By input and dim. A dim of size 1 broadcasts along its label.
  Shape sizes;                  // By label.
  int result_dims = 0;
};

// Refuses an equation, or dims to sum over, that the operands do not fit.
absl::StatusOr<Contraction> ContractionOf(const Call& call);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_CONTRACTION_EINSUM_H_
