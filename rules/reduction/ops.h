// Ops that combine the elements along some dims: reductions, scans, norms and losses.
#ifndef SHARDWISE_RULES_REDUCTION_OPS_H_
#define SHARDWISE_RULES_REDUCTION_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

void AddSumOps(OpList& ops);
void AddStatisticOps(OpList& ops);
void AddOrderOps(OpList& ops);
void AddScanOps(OpList& ops);
void AddHistogramOps(OpList& ops);
void AddNormalizationOps(OpList& ops);
void AddBatchNormOps(OpList& ops);
void AddLossOps(OpList& ops);
void AddNllLossOps(OpList& ops);

// All of the above.
inline void AddReductionOps(OpList& ops) {
  AddSumOps(ops);
  AddStatisticOps(ops);
  AddOrderOps(ops);
  AddScanOps(ops);
  AddHistogramOps(ops);
  AddNormalizationOps(ops);
  AddBatchNormOps(ops);
  AddLossOps(ops);
  AddNllLossOps(ops);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_REDUCTION_OPS_H_
