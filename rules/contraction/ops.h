// Ops that combine many elements of their inputs by position: products, attention and windows.
#ifndef SHARDWISE_RULES_CONTRACTION_OPS_H_
#define SHARDWISE_RULES_CONTRACTION_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

void AddMatmulOps(OpList& ops);
void AddScaledMmOps(OpList& ops);
void AddEinsumOps(OpList& ops);
void AddAttentionOps(OpList& ops);
void AddConvolutionOps(OpList& ops);
void AddPoolingOps(OpList& ops);
void AddUpsamplingOps(OpList& ops);
void AddLinalgOps(OpList& ops);

// All of the above.
inline void AddContractionOps(OpList& ops) {
  AddMatmulOps(ops);
  AddScaledMmOps(ops);
  AddEinsumOps(ops);
  AddAttentionOps(ops);
  AddConvolutionOps(ops);
  AddPoolingOps(ops);
  AddUpsamplingOps(ops);
  AddLinalgOps(ops);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_CONTRACTION_OPS_H_
