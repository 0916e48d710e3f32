// Ops that combine many elements of their inputs by position: products, attention and windows.
#ifndef SHARDWISE_RULES_CONTRACTION_OPS_H_
#define SHARDWISE_RULES_CONTRACTION_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

void AddMatmulOps(OpList& ops);

// All of the above.
inline void AddContractionOps(OpList& ops) { AddMatmulOps(ops); }

}  // namespace shardwise

#endif  // SHARDWISE_RULES_CONTRACTION_OPS_H_
