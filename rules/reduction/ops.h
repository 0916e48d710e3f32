// Ops that combine the elements along some dims: reductions, scans, norms and losses.
#ifndef SHARDWISE_RULES_REDUCTION_OPS_H_
#define SHARDWISE_RULES_REDUCTION_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

void AddSumOps(OpList& ops);
void AddStatisticOps(OpList& ops);
void AddOrderOps(OpList& ops);

// All of the above.
inline void AddReductionOps(OpList& ops) {
  AddSumOps(ops);
  AddStatisticOps(ops);
  AddOrderOps(ops);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_REDUCTION_OPS_H_
